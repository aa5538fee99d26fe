// Arrays in files. See docs/formats.md.
#pragma once

#include <filesystem>
#include <functional>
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

// Half-precision tensors are loaded as f32. Saving is atomic.
std::map<std::string, Array> load_safetensors(const std::filesystem::path& path);
void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Array>& arrays);

// MNIST's format, plain or gzipped.
Array load_idx(const std::filesystem::path& path);
// The same, into the array that `make` gives. With `team.data` there, pixels are never held twice.
Array load_idx_into(const std::filesystem::path& path,
                    const std::function<Array(DType, Shape)>& make);

// One file of CIFAR's binary version, plain or gzipped. `classes` is 10 or 100.
struct CifarBatch {
  Array images;  // u8[rows, 3, 32, 32]
  Array labels;  // u8[rows]; for CIFAR-100, the fine ones
};
CifarBatch load_cifar(const std::filesystem::path& path, int classes);

}  // namespace tutti
#pragma GCC visibility pop
