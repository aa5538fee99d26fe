// What libtutti asks of its CUDA plugin about GPUs.
#pragma once

#include <memory>

#include "core/plugin.hpp"
#include "device/gpus.hpp"

namespace tutti::detail {

inline constexpr Plugin cuda_plugin{"CUDA", "libtutti_cuda.so", "the CUDA Toolkit"};

// Exported as `tutti_cuda_devices`.
struct CudaDevices {
  // Starts CUDA. Zero if the driver sees no GPU; throws Error if it sees some that cannot be used.
  int (*count_gpus)();
  std::unique_ptr<Device> (*open_device)(int index, GpuOptions options);
};

}  // namespace tutti::detail
