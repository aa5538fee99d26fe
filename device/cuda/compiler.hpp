// Compiles the generated CUDA source (kernels/) with NVRTC, to an image that the driver can load.
// Images are cached on disk.
#pragma once

#include <filesystem>
#include <future>
#include <string>

namespace tutti::detail::cuda {

struct Target {
  int arch;  // 80 for sm_80.
  // If set, the image is PTX, which the driver compiles for any GPU of `arch` or later. Otherwise
  // it is a cubin, which only GPUs of the same major version run.
  bool ptx = false;
  bool operator==(const Target&) const = default;
};

// Returns the best target that NVRTC has for a GPU of `arch`. That is a cubin, unless the GPU is
// newer than NVRTC or CUDA_FORCE_PTX_JIT=1 makes the driver refuse cubins. Throws Error if the GPU
// is too old.
Target target_for(int arch);

// Throws an Error with NVRTC's log if the source does not compile.
std::string compile_image(const std::string& source, Target target);

struct CachedImage {
  std::string image;
  std::string problem;  // Why the image could not be saved for the next run, or empty.
};

// Like compile_image, but through the cache in `folder`, which many processes may share. A damaged
// entry is replaced. A few images compile side by side, and each is saved when it is first asked
// for. If another process is compiling the same one, this waits for that.
std::shared_future<CachedImage> cached_image(const std::string& source, Target target,
                                             const std::filesystem::path& folder);

// Returns TUTTI_CACHE_DIR, or else tutti's folder in the user's cache, or else an empty path.
std::filesystem::path default_cache_folder();

}  // namespace tutti::detail::cuda
