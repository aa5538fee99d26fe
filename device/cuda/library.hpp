// Chooses and loads the file of one of NVIDIA's libraries, for the tables in api.hpp.
//
// A process chooses each file once. The master searches: it takes a copy that the program has
// loaded already, or else the first usable file on the search path (search_path.hpp). Workers are
// told the master's choice, so that all ranks use the same files.
#pragma once

#include <string>

#include "device/gpus.hpp"

namespace tutti::detail::cuda {

// A loaded shared library.
class Library {
 public:
  explicit Library(void* handle) : handle_(handle) {}

  void* find(const char* symbol) const;  // Throws Error if it is missing.
  std::string path() const;
  // Loads a sub-library that this library will later open by its name alone. It is sought first in
  // this library's folder, where the system's loader may not look. Returns false if it is not
  // found.
  bool load_sublibrary(const std::string& soname) const;

 private:
  void* handle_;
};

// What to search for.
struct LibrarySpec {
  const char* name;
  std::string soname;
  std::string advice;  // Tells the user how to get the library.
  // Returns the version of a candidate file. Throws Error if tutti cannot use it.
  std::string (*examine)(Library candidate);
  bool only_from_system = false;  // If set, only the system's loader is asked.
};

// Returns the file that this process uses, and searches for it the first time. A library that was
// missing is sought again only if `retry` is set.
LibraryFile locate(const LibrarySpec& spec, bool retry = false);
// Makes `locate` return this file.
void adopt(const LibraryFile& file);
// Loads the located file, never to be unloaded. If there is none, it throws an Error that lists
// every location tried.
Library load(const LibrarySpec& spec);

// Returns a library's table of functions (api.hpp), and loads the library the first time.
template <class Table, LibrarySpec (*spec)()>
const Table& table_of() {
  static const Table table{load(spec())};
  return table;
}

}  // namespace tutti::detail::cuda
