// The parts of the file formats that one source file needs from another. The functions that users
// call are in tutti/io.hpp.
#pragma once

#include <functional>
#include <map>

#include "io/input.hpp"

namespace tutti::detail {

// NumPy's npy format for one array, which is also that of each member of an npz archive.
Array read_npy(Input& input);
std::string npy_header(const Array& array);  // In a file, the array's own bytes follow it.

using NameFilter = std::function<bool(const std::string& name)>;

// Reads the arrays whose names `wanted` accepts. An array whose elements tutti cannot hold, such as
// strings, is an Error unless `may_skip` accepts its name.
std::map<std::string, Array> read_npz(const std::filesystem::path& path, const NameFilter& wanted,
                                      const NameFilter& may_skip, Halves halves = Halves::widen);

// These are for a single safetensors file. model_files.cpp reads a model that has several.
bool starts_as_safetensors(std::string_view start);
std::map<std::string, Array> read_safetensors(Input& input);

}  // namespace tutti::detail
