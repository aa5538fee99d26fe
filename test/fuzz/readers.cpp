#include "test/fuzz/readers.hpp"

#include <sys/mman.h>

#include "core/descriptor.hpp"
#include "core/message.hpp"
#include "tutti/io.hpp"

namespace tutti::test {
namespace {

using Path = std::filesystem::path;
using Arrays = std::vector<Array>;

Arrays values_of(const std::map<std::string, Array>& named) {
  Arrays arrays;
  arrays.reserve(named.size());
  for (const auto& [name, array] : named) arrays.push_back(array);
  return arrays;
}

// Whichever version the file is.
Arrays read_cifar(const Path& path) {
  CifarBatch batch;
  try {
    batch = load_cifar(path, 10);
  } catch (const Error&) {
    batch = load_cifar(path, 100);
  }
  return {batch.images, batch.labels};
}

}  // namespace

const std::map<std::string, Reader>& readers() {
  static const std::map<std::string, Reader> table{
      {"cifar", read_cifar},
      {"idx", [](const Path& path) { return Arrays{load_idx(path)}; }},
      {"npy", [](const Path& path) { return Arrays{load_npy(path)}; }},
      {"npz", [](const Path& path) { return values_of(load_npz(path)); }},
      {"safetensors", [](const Path& path) { return values_of(load_safetensors(path)); }}};
  return table;
}

bool feed(Reader reader, std::string_view bytes) {
  const detail::Descriptor file(memfd_create("input", MFD_CLOEXEC));
  if (!file || !std::cmp_equal(write(file.get(), bytes.data(), bytes.size()), bytes.size())) {
    detail::fail("cannot write the input: ", detail::system_message(errno));
  }
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
  try {
    // Converting reads every element, so a sanitizer sees a short buffer or an invalid bool.
    for (const Array& array : reader(path)) array.astype(DType::f32);
    return true;
  } catch (const Error& error) {
    if (!std::string_view(error.what()).starts_with(path)) throw;
    return false;
  }
}

}  // namespace tutti::test
