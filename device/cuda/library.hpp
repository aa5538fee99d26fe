// Choosing and loading the file of one of NVIDIA's libraries.
//
// A process chooses each file once. The master searches: it takes a copy that the program has
// loaded already, or else the first fit file on the search path. Workers are told the master's
// choice.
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
  // Loads a part that this library will later open by its name alone. It is sought in this one's
  // folder first, where the system's loader may not look. False if it is nowhere.
  bool load_part(const std::string& soname) const;

 private:
  void* handle_;
};

struct LibrarySpec {
  const char* name;
  std::string soname;
  std::string advice;  // How to get it.
  // Returns the version of a candidate file. Throws Error if tutti cannot use it.
  std::string (*examine)(Library candidate);
  bool only_from_system = false;
};

// The file that this process uses. A library that was missing is sought again only if `retry`.
LibraryFile locate(const LibrarySpec& spec, bool retry = false);
// Makes `locate` give this file.
void adopt(const LibraryFile& file);
// Loads the located file for good. Throws Error, with every place tried, if there is none.
Library load(const LibrarySpec& spec);

}  // namespace tutti::detail::cuda
