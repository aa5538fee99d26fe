// The table of functions through which libtutti reaches GPUs. The CUDA plugin (plugins/cuda.cpp)
// fills it in, and gpus.cpp calls it.
#pragma once

#include <memory>

#include "core/plugin.hpp"
#include "device/gpus.hpp"

namespace tutti::detail {

inline constexpr Plugin cuda_plugin{"CUDA", "libtutti_cuda.so", "the CUDA Toolkit, cuDNN and NCCL"};

// The plugin exports one of these as `tutti_cuda_devices`.
struct CudaDevices {
  // Starts CUDA. Throws Error if the driver is unusable.
  std::vector<GpuInfo> (*list_gpus)();
  // Throws Error if a library that every run needs is missing, or does not support this GPU.
  void (*check_usable)(const GpuInfo& gpu);
  NvidiaLibraries (*find_libraries)();
  void (*use_libraries)(const NvidiaLibraries& libraries);
  std::unique_ptr<Device> (*open_device)(int index, GpuOptions options);
};

}  // namespace tutti::detail
