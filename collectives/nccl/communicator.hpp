// The Communicator for GPUs, built on NCCL. It is part of the CUDA plugin, and libtutti opens it
// through collectives/gpu.hpp.
#pragma once

#include <memory>

#include "collectives/communicator.hpp"
#include "collectives/nccl/bootstrap.hpp"
#include "device/cuda/device.hpp"

namespace tutti::detail::cuda {

// Throws Error if NCCL is missing.
std::unique_ptr<Communicator> open_nccl_communicator(CudaDevice& device,
                                                     const NcclBootstrap& bootstrap);

}  // namespace tutti::detail::cuda
