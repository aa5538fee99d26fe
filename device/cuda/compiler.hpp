// From CUDA source to an image that the driver can load, by NVRTC, with a cache on disk.
#pragma once

#include <filesystem>
#include <string>

namespace tutti::detail::cuda {

struct Target {
  int arch;  // 80 for sm_80.
  // If so, the image is PTX, which the driver compiles for any GPU of `arch` or later. Otherwise it
  // is a cubin, which only GPUs of the same major version run.
  bool ptx = false;
  bool operator==(const Target&) const = default;
};

// The best that NVRTC can make for a GPU of `arch`: a cubin or, if the GPU is newer than NVRTC or
// CUDA_FORCE_PTX_JIT=1 makes the driver refuse cubins, PTX. Throws Error if the GPU is too old.
Target target_for(int arch);

// Throws Error with NVRTC's log.
std::string compile_image(const std::string& source, Target target);

struct CachedImage {
  std::string image;
  std::string problem;  // Why it could not be kept for the next run, if so.
};

// The same through the cache in `folder`, which many processes may share. A damaged entry is
// replaced.
CachedImage cached_image(const std::string& source, Target target,
                         const std::filesystem::path& folder);

// TUTTI_CACHE_DIR, or else tutti's folder in the user's cache. Empty if there is neither.
std::filesystem::path default_cache_folder();

}  // namespace tutti::detail::cuda
