// Loads tutti's plugins: the parts that need CUDA or MPI, and that are loaded only when they are
// used. A plugin is looked for in the folder that TUTTI_PLUGIN_PATH names, or else beside libtutti
// and beside the program.
#pragma once

#include <string_view>

namespace tutti::detail {

struct Plugin {
  std::string_view name;   // "CUDA"
  std::string_view file;   // "libtutti_cuda.so"
  std::string_view needs;  // What CMake must find to build it.

  // Loads the plugin, never to be unloaded, and returns the address of one of its symbols. Throws
  // Error if the plugin is missing or is of another version.
  const void* symbol(const char* symbol) const;
};

}  // namespace tutti::detail
