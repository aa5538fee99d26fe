// Arrays in files. See docs/formats.md.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tutti/array.hpp"

#pragma GCC visibility push(default)
namespace tutti {

// NumPy's formats. Saving is atomic: a failure leaves any earlier file whole.
Array load_npy(const std::filesystem::path& path);
void save_npy(const std::filesystem::path& path, const Array& array);
std::map<std::string, Array> load_npz(const std::filesystem::path& path);
void save_npz(const std::filesystem::path& path, const std::map<std::string, Array>& arrays);

// MNIST's format, plain or gzipped.
Array load_idx(const std::filesystem::path& path);

}  // namespace tutti
#pragma GCC visibility pop
