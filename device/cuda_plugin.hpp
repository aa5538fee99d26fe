// What libtutti and its CUDA plugin know of each other. They must come from one build.
#pragma once

#include <memory>

#include "device/gpus.hpp"

namespace tutti::detail {

class Communicator;
struct NcclGroup;

struct CudaPlugin {
  const char* version;  // Stays first, so that any version can read it.
  // Starts CUDA. Zero if the driver sees no GPU; throws Error if it sees some that cannot be used.
  int (*count_gpus)();
  std::unique_ptr<Device> (*open_device)(int index, GpuOptions options);
  // Null if NCCL cannot be loaded, or if the device is not the plugin's.
  std::unique_ptr<Communicator> (*open_nccl)(Device& device, const NcclGroup& group);
};

// Loads the plugin for good. Throws Error if it is missing or of another version.
const CudaPlugin& cuda_plugin();

}  // namespace tutti::detail
