// Finding and opening GPUs. The CUDA back end is a plugin.
#pragma once

#include <memory>
#include <string>

#include "device/device.hpp"

namespace tutti::detail {

struct GpuSurvey {
  int count = 0;
  bool hardware_present = false;  // GPUs exist but are unusable. Hiding them all does not count.
  std::string problem;            // Why `count` is 0, with the fix.
};

// Asks a throwaway child, because a process that has started CUDA cannot fork workers that use it.
GpuSurvey survey_gpus();

struct GpuOptions {
  bool deterministic = false;
  bool allow_tf32 = false;
};

// Throws Error with the reason. Several may be open in one process, also on one GPU.
std::unique_ptr<Device> open_cuda_device(int index, GpuOptions options);

}  // namespace tutti::detail
