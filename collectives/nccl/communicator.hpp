// Collectives between GPUs, by NCCL. This is part of the CUDA plugin.
#pragma once

#include <memory>

#include "collectives/communicator.hpp"
#include "collectives/nccl/group.hpp"
#include "device/cuda/device.hpp"

namespace tutti::detail::cuda {

bool nccl_is_installed();

// Null if NCCL is not installed.
std::unique_ptr<Communicator> open_nccl_communicator(CudaDevice& device, const NcclGroup& group);

}  // namespace tutti::detail::cuda
