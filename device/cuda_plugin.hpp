// What libtutti asks of its CUDA plugin about GPUs.
#pragma once

#include <memory>

#include "core/plugin.hpp"
#include "device/gpus.hpp"

namespace tutti::detail {

inline constexpr Plugin cuda_plugin{"CUDA", "libtutti_cuda.so", "the CUDA Toolkit, cuDNN and NCCL"};

// Exported as `tutti_cuda_devices`.
struct CudaDevices {
  std::vector<GpuInfo> (*list_gpus)();  // Starts CUDA. Throws Error if the driver is of no use.
  // Throws Error if a library that every run needs is missing, or does not know this GPU.
  void (*check_usable)(const GpuInfo& gpu);
  NvidiaLibraries (*find_libraries)();
  void (*use_libraries)(const NvidiaLibraries& libraries);
  std::unique_ptr<Device> (*open_device)(int index, GpuOptions options);
};

}  // namespace tutti::detail
