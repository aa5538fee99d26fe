// From CUDA source to a cubin, by NVRTC, with a cache on disk.
#pragma once

#include <filesystem>
#include <string>

namespace tutti::detail::cuda {

// `arch` is 80 for sm_80. Throws Error with NVRTC's log.
std::string compile_cubin(const std::string& source, int arch);

// The same through the cache in `folder`, which many processes may share. A damaged entry is
// replaced, and a folder that is empty or cannot be written only costs time.
std::string cached_cubin(const std::string& source, int arch, const std::filesystem::path& folder);

// TUTTI_CACHE_DIR, or else tutti's folder in the user's cache.
std::filesystem::path default_cache_folder();

// The best architecture that NVRTC knows and a GPU of `arch` runs. Throws Error if there is none.
int target_for(int arch);

}  // namespace tutti::detail::cuda
