#include "core/plugin.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

constexpr std::string_view own_version = TUTTI_PLUGIN_VERSION;

std::vector<std::string> plugin_folders() {
  if (const char* chosen = std::getenv("TUTTI_PLUGIN_PATH"); chosen && *chosen) return {chosen};
  std::vector<std::string> folders;
  Dl_info library{};
  dladdr(&own_version, &library);
  for (const char* file : {library.dli_fname, "/proc/self/exe"}) {
    std::error_code error;
    const std::filesystem::path path = std::filesystem::canonical(file ? file : "", error);
    if (!error) folders.push_back(path.parent_path());
  }
  return folders;
}

}  // namespace

const void* Plugin::symbol(const char* symbol) const {
  const std::vector<std::string> folders = plugin_folders();
  for (const std::string& folder : folders) {
    const std::string path = cat(folder, '/', file);
    if (std::error_code error; !std::filesystem::exists(path, error)) continue;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) fail("tutti's ", name, " plugin does not load: ", dlerror());
    const auto* version = static_cast<const char*>(dlsym(library, "tutti_plugin_version"));
    const void* found = dlsym(library, symbol);
    if (version && version == own_version && found) return found;
    fail(path, " is not the ", name, " plugin of tutti ", own_version,
         "; install both from one build");
  }
  fail("tutti's ", name, " plugin, ", file, ", is not in ", folders,
       "; build tutti where CMake finds ", needs, ", or set TUTTI_PLUGIN_PATH to its folder");
}

}  // namespace tutti::detail
