// Finds the machine's GPUs and NVIDIA's libraries, and opens a GPU as a Device. The CUDA back end
// is a plugin, which these functions load on first use.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "device/device.hpp"
#include "device/fallback.hpp"

namespace tutti::detail {

struct GpuInfo {
  // The UUID, as nvidia-smi prints it. Unlike the index, it is the same in every process.
  std::string uuid;
  std::string name;
  int arch = 0;  // 90 for sm_90.
  std::uint64_t memory_bytes = 0;
  static auto fields(auto& s) { return std::tie(s.uuid, s.name, s.arch, s.memory_bytes); }
};

struct GpuProbe {
  std::vector<GpuInfo> gpus;  // The usable GPUs, in CUDA's order.
  // Whether the machine has GPUs that cannot be used. It is false if the user has hidden them all.
  bool hardware_present = false;
  std::string problem;  // If no GPU is usable: why, and the fix.
};

// Lists the GPUs in a short-lived child process, because a process that has started CUDA cannot
// fork workers that use it.
GpuProbe probe_gpus();
[[noreturn]] void send_gpus_and_exit(int socket);  // What that child does.

// The outcome of the search for one of NVIDIA's libraries.
struct LibraryFile {
  std::string name;    // "cuDNN"
  std::string path;    // Empty if it was not found.
  std::string source;  // What led to it, such as "$CUDA_HOME".
  std::string version;
  std::vector<std::string> rejected;  // The unusable files of this name, each with the reason.
  std::string problem;                // If it was not found: every location tried, and the fix.

  bool found() const { return !path.empty(); }
  static auto fields(auto& s) {
    return std::tie(s.name, s.path, s.source, s.version, s.rejected, s.problem);
  }
};

struct NvidiaLibraries {
  LibraryFile driver, nvrtc, cublas, cudnn, nccl;
  static auto fields(auto& s) { return std::tie(s.driver, s.nvrtc, s.cublas, s.cudnn, s.nccl); }
};

// Searches for each library, and loads those that it finds. That needs no GPU and does not start
// CUDA. Throws Error only if the plugin is missing.
NvidiaLibraries find_nvidia_libraries();
// Makes this process use the files that another has found. A worker does so with its master's.
void use_nvidia_libraries(const NvidiaLibraries& libraries);

struct GpuOptions {
  bool deterministic = false;
  bool allow_tf32 = false;
  // The plugin calls this through a pointer, so that it shares libtutti's record of warnings.
  void (*on_fallback)(Fallback kind, const std::string& cause) = report_fallback;
};

// Throws Error if the GPU cannot be opened. A process may open several devices, even on one GPU.
std::unique_ptr<Device> open_cuda_device(int index, GpuOptions options);

}  // namespace tutti::detail
