// The locations in which library.hpp looks for NVIDIA's libraries, in the order in which it tries
// them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tutti::detail::cuda {

struct SearchLocation {
  enum class Kind { variable, installation, loader };

  std::string source;  // Its name in messages, such as "$CUDA_HOME".
  // These are absolute. There are none if a variable is not set, and none for the system's loader,
  // which is asked for the library by its name alone.
  std::vector<std::filesystem::path> folders;
  Kind kind = Kind::variable;
};

// What the user has chosen or activated comes before what the system has, so that tutti and the
// PyTorch of the same environment agree. TUTTI_CUDA_LIBRARY_PATH replaces the whole list.
std::vector<SearchLocation> library_search_path();

// The only location for the driver, which belongs to the system. A toolkit has only a stub of it.
SearchLocation system_loader();

}  // namespace tutti::detail::cuda
