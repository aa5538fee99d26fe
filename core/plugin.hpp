// The parts of tutti that need another library, and are loaded only when they are used. They are
// looked for in the folder that TUTTI_PLUGIN_PATH names, or else beside the library and the
// program.
#pragma once

#include <string_view>

namespace tutti::detail {

struct Plugin {
  std::string_view name;   // "CUDA"
  std::string_view file;   // "libtutti_cuda.so"
  std::string_view needs;  // What CMake must find to build it.

  // Loads the plugin for good. Throws Error if it is missing or of another version.
  const void* symbol(const char* symbol) const;
};

}  // namespace tutti::detail
