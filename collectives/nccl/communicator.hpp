// Collectives between GPUs, by NCCL. This is part of the CUDA plugin.
#pragma once

#include <memory>

#include "collectives/communicator.hpp"
#include "collectives/nccl/group.hpp"
#include "device/cuda/device.hpp"

namespace tutti::detail::cuda {

// Throws Error if NCCL is missing.
std::unique_ptr<Communicator> open_nccl_communicator(CudaDevice& device, const NcclGroup& group);

}  // namespace tutti::detail::cuda
