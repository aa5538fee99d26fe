// The places where people have NVIDIA's libraries, in the order in which tutti tries them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tutti::detail::cuda {

struct SearchPlace {
  std::string source;  // "$CUDA_HOME"
  // Absolute. Empty if the source names none, as when its variable is not set.
  std::vector<std::filesystem::path> folders;
  // If so, there are no folders: the system's loader is asked for the library by its name alone.
  bool is_system_loader = false;
};

// What the user has chosen or activated comes before what the system has, so that tutti and the
// PyTorch of the same environment agree. TUTTI_CUDA_LIBRARY_PATH replaces the whole list.
std::vector<SearchPlace> library_search_path();

// The driver belongs to the system, and a toolkit has only a stub of it.
SearchPlace system_loader();

}  // namespace tutti::detail::cuda
