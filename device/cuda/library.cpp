#include "device/cuda/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <map>
#include <mutex>

#include "core/message.hpp"
#include "core/process.hpp"
#include "device/cuda/search_path.hpp"

namespace tutti::detail::cuda {
namespace {

constexpr int load_flags = RTLD_LAZY | RTLD_LOCAL;

// The table is keyed by name and guarded by tables_mutex(). It is never destroyed, since a device
// may outlive static objects.
std::map<std::string, LibraryFile>& chosen_files() {
  static auto* const files = new std::map<std::string, LibraryFile>;
  return *files;
}

class Search {
 public:
  explicit Search(const LibrarySpec& spec) : spec_(spec) { file_.name = spec.name; }

  LibraryFile run() {
    void* loaded =
        spec_.only_from_system ? nullptr : dlopen(spec_.soname.c_str(), load_flags | RTLD_NOLOAD);
    if (loaded != nullptr && accept(loaded, Library(loaded).path(), "already loaded")) return file_;
    std::string tried;
    for (const SearchLocation& location :
         spec_.only_from_system ? std::vector{system_loader()} : library_search_path()) {
      const bool by_loader = location.kind == SearchLocation::Kind::loader;
      if (by_loader ? try_loader(location.source) : try_folders(location)) return file_;
      tried += cat(tried.empty() ? "" : "; ", location.source, details_of(location));
    }
    for (const std::string& rejected : file_.rejected) tried += "; passed over " + rejected;
    file_.problem =
        cat(spec_.name, " (", spec_.soname, ") was not found; ", spec_.advice, ". Tried ", tried);
    return file_;
  }

 private:
  std::string details_of(const SearchLocation& location) const {
    using enum SearchLocation::Kind;
    if (location.kind == loader) return cat(" (", loader_error_, ')');
    if (location.folders.empty()) return location.kind == variable ? " (not set)" : " (none)";
    return cat(' ', std::vector<std::string>(location.folders.begin(), location.folders.end()));
  }

  bool try_loader(const std::string& source) {
    void* handle = dlopen(spec_.soname.c_str(), load_flags);
    loader_error_ = handle == nullptr ? dlerror() : "its file is of no use";
    return handle != nullptr && accept(handle, Library(handle).path(), source);
  }

  bool try_folders(const SearchLocation& location) {
    for (const std::filesystem::path& folder : location.folders) {
      const std::string path = folder / spec_.soname;
      if (std::error_code error; !std::filesystem::exists(path, error)) continue;
      void* handle = dlopen(path.c_str(), load_flags);
      if (handle == nullptr) file_.rejected.push_back(cat(path, " (", dlerror(), ')'));
      if (handle != nullptr && accept(handle, path, location.source)) return true;
    }
    return false;
  }

  bool accept(void* handle, const std::string& path, const std::string& source) {
    try {
      file_.version = spec_.examine(Library(handle));
    } catch (const Error& error) {
      file_.rejected.push_back(cat(path, " (", error.what(), ')'));
      dlclose(handle);  // Otherwise a later dlopen of the same soname would get this file.
      return false;
    }
    file_.path = path;
    file_.source = source;
    return true;
  }

  const LibrarySpec& spec_;
  LibraryFile file_;
  std::string loader_error_;
};

}  // namespace

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("it has no ", symbol, ", so it may be too old");
  return address;
}

// The loader's own name for a file may be relative, but the folder that it records is absolute.
std::string Library::path() const {
  const link_map* entry = nullptr;
  std::array<char, PATH_MAX> folder{};
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&entry));
  dlinfo(handle_, RTLD_DI_ORIGIN, folder.data());
  return folder.data() / std::filesystem::path(entry->l_name).filename();
}

bool Library::load_sublibrary(const std::string& soname) const {
  const std::string beside = std::filesystem::path(path()).replace_filename(soname);
  return dlopen(beside.c_str(), load_flags) != nullptr ||
         dlopen(soname.c_str(), load_flags) != nullptr;
}

LibraryFile locate(const LibrarySpec& spec, bool retry) {
  const std::scoped_lock lock(tables_mutex());
  const auto known = chosen_files().find(spec.name);
  if (known != chosen_files().end() && (known->second.found() || !retry)) return known->second;
  return chosen_files()[spec.name] = Search(spec).run();
}

void adopt(const LibraryFile& file) {
  const std::scoped_lock lock(tables_mutex());
  chosen_files()[file.name] = file;
}

Library load(const LibrarySpec& spec) {
  const LibraryFile file = locate(spec);
  if (!file.found()) fail(file.problem);
  void* handle = dlopen(file.path.c_str(), load_flags);
  if (handle == nullptr) fail("cannot load ", spec.name, " as the master did: ", dlerror());
  spec.examine(Library(handle));  // This also loads its sub-libraries.
  return Library(handle);
}

}  // namespace tutti::detail::cuda
