// Reads and writes arrays in the files of NumPy, safetensors, MNIST and CIFAR. Every failure is an
// Error that names the file. docs/formats.md has the details of each format.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tutti/array.hpp"

#pragma GCC visibility push(default)
namespace tutti {

// Whether f16 and bf16 arrays are loaded as f32, which is exact, or as they are stored.
enum class Halves { widen, keep };

// NumPy's formats, which have no bf16. Saving is atomic: a failure leaves any earlier file whole.
Array load_npy(const std::filesystem::path& path, Halves halves = Halves::widen);
void save_npy(const std::filesystem::path& path, const Array& array);
std::map<std::string, Array> load_npz(const std::filesystem::path& path,
                                      Halves halves = Halves::widen);
// Loads only the arrays whose names `wanted` accepts. The others may hold anything, such as
// strings.
std::map<std::string, Array> load_npz_if(const std::filesystem::path& path,
                                         const std::function<bool(const std::string&)>& wanted,
                                         Halves halves = Halves::widen);
void save_npz(const std::filesystem::path& path, const std::map<std::string, Array>& arrays);

// `path` is a file, the index of a sharded model, or a folder that has one of those. Saving is
// atomic.
std::map<std::string, Array> load_safetensors(const std::filesystem::path& path,
                                              Halves halves = Halves::widen);
void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Array>& arrays);

// These two leave the elements in the file, which may be larger than memory. A call copies only the
// rows of its batch. Writes to such an array do not reach the file. An array that must be converted
// is loaded instead, as Array::is_mapped tells.
Array map_npy(const std::filesystem::path& path, Halves halves = Halves::widen);
std::map<std::string, Array> map_safetensors(const std::filesystem::path& path,
                                             Halves halves = Halves::widen);

// Loads npz or safetensors, whichever the file holds, in the form that nn::Module::set_weights
// takes.
std::map<std::string, Array> load_weights(const std::filesystem::path& path);
// Returns the files that load_weights would read: one, or an index and its shards.
std::vector<std::filesystem::path> files_of_weights(const std::filesystem::path& path);

// Reserves an output file at the start of a long job. The constructor throws Error if the file
// could not be saved now, or if any process has reserved it already. Copies share one reservation,
// which ends with the last of them, or with the process.
class FileReservation {
 public:
  explicit FileReservation(const std::filesystem::path& path);

 private:
  std::shared_ptr<void> held_;
};

// Loads MNIST's format, plain or gzipped.
Array load_idx(const std::filesystem::path& path);
// Loads it into the array that `make` returns. If that is from Team::data, the pixels go straight
// to shared memory, and are never held twice.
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
