#include "device/cuda/search_path.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string_view>

namespace tutti::detail::cuda {
namespace {

using Path = std::filesystem::path;
using Paths = std::vector<Path>;

void add_new(Paths& list, const Paths& more) {
  for (const Path& path : more) {
    if (std::ranges::count(list, path) == 0) list.push_back(path);
  }
}

// Returns the entries of a variable that is a list like PATH, as absolute paths.
Paths entries_of(const char* variable) {
  const char* value = secure_getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  Paths paths;
  for (std::string entry; std::getline(list, entry, ':');) {
    std::error_code error;
    if (!entry.empty()) add_new(paths, {std::filesystem::absolute(entry, error)});
  }
  return paths;
}

Paths below(const Paths& parents, std::initializer_list<const char*> names) {
  Paths paths;
  for (const Path& parent : parents) {
    for (const char* name : names) paths.push_back(parent / name);
  }
  return paths;
}

Paths existing(Paths paths) {
  std::erase_if(paths, [](const Path& path) {
    std::error_code error;
    return !std::filesystem::exists(path, error);
  });
  return paths;
}

// Returns what the shell's PARENT/PREFIX* gives for each parent.
Paths children_of(const Paths& parents, std::string_view prefix = "") {
  Paths paths;
  for (const Path& parent : parents) {
    Paths children;
    std::error_code error;
    for (const auto& child : std::filesystem::directory_iterator(parent, error)) {
      if (child.path().filename().string().starts_with(prefix)) children.push_back(child.path());
    }
    std::ranges::sort(children);
    add_new(paths, children);
  }
  return paths;
}

// Returns the prefixes under which a Python may keep its packages, the active environment's first.
Paths python_prefixes() {
  Paths prefixes = entries_of("VIRTUAL_ENV");
  add_new(prefixes, entries_of("CONDA_PREFIX"));
  for (const Path& python : existing(below(entries_of("PATH"), {"python3"}))) {
    const Path folder = python.parent_path();
    // The programs in pyenv's `shims` stand for those of the versions beside it.
    add_new(prefixes, folder.filename() == "shims"
                          ? children_of({folder.parent_path() / "versions"})
                          : Paths{folder.parent_path()});
  }
  add_new(prefixes, below(entries_of("HOME"), {".local"}));
  add_new(prefixes, {"/usr/local"});
  return prefixes;
}

// Returns the folder of Python packages that this plugin lies in, as site-packages/tutti/lib, if it
// does. That environment need not be the active one.
Paths own_site() {
  Dl_info plugin{};
  if (dladdr(reinterpret_cast<void*>(&own_site), &plugin) == 0) return {};
  const Path package = Path(plugin.dli_fname).parent_path().parent_path();
  return existing({package / "__init__.py"}).empty() ? Paths() : Paths{package.parent_path()};
}

// NVIDIA's wheels put their libraries in site-packages/nvidia/*/lib. A folder of packages that has
// none is listed with that pattern, so that a message shows where tutti looked.
Paths wheel_folders() {
  Paths sites = entries_of("PYTHONPATH");
  add_new(sites, own_site());
  const Paths versions = children_of(below(python_prefixes(), {"lib", "lib64"}), "python3");
  add_new(sites, existing(below(versions, {"site-packages", "dist-packages"})));
  Paths folders;
  for (const Path& site : sites) {
    const Paths found = existing(below(children_of({site / "nvidia"}), {"lib"}));
    add_new(folders, found.empty() ? Paths{site / "nvidia/*/lib"} : found);
  }
  return folders;
}

}  // namespace

SearchLocation system_loader() { return {"the system's loader", {}, SearchLocation::Kind::loader}; }

std::vector<SearchLocation> library_search_path() {
  constexpr auto installation = SearchLocation::Kind::installation;
  if (const Paths chosen = entries_of("TUTTI_CUDA_LIBRARY_PATH"); !chosen.empty())
    return {{"$TUTTI_CUDA_LIBRARY_PATH", chosen}};
  return {{"$LD_LIBRARY_PATH", entries_of("LD_LIBRARY_PATH")},
          {"$CUDA_HOME", below(entries_of("CUDA_HOME"), {"lib64", "lib"})},
          {"$CUDA_PATH", below(entries_of("CUDA_PATH"), {"lib64", "lib"})},
          {"$CONDA_PREFIX", below(entries_of("CONDA_PREFIX"), {"lib"})},
          {"pip's wheels", wheel_folders(), installation},
          system_loader(),
          {"the CUDA Toolkit", {TUTTI_CUDA_LIBRARY_DIR, "/usr/local/cuda/lib64"}, installation}};
}

}  // namespace tutti::detail::cuda
