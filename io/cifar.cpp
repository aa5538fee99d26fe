// Reads the binary version of CIFAR. It has no header, only records: each is one label, or two for
// CIFAR-100, and then three colour planes.
#include <string_view>

#include "core/storage.hpp"
#include "io/input.hpp"
#include "tutti/io.hpp"

namespace tutti {
namespace {

using namespace detail;

constexpr std::size_t image_bytes = 3 * 32 * 32;

// Returns the whole stream, after checking that it does not start like one of CIFAR's other
// downloads.
std::string read_records(Input& input, int classes) {
  std::string bytes(512, '\0');
  bytes.resize(input.read_up_to(bytes.data(), bytes.size()));
  if (bytes.starts_with('\x80')) {
    input.refuse("this is a pickle, from CIFAR's Python version; download the binary version, ",
                 "cifar-", classes, "-binary.tar.gz, and unpack it");
  }
  if (bytes.find(std::string_view("ustar")) == 257) {
    input.refuse("this is a tar archive; unpack it with tar -xf");
  }
  std::string chunk(std::size_t{1} << 16, '\0');
  while (const std::size_t got = input.read_up_to(chunk.data(), chunk.size())) {
    bytes.append(chunk, 0, got);
  }
  return bytes;
}

}  // namespace

CifarBatch load_cifar(const std::filesystem::path& path, int classes) {
  if (classes != 10 && classes != 100) fail("load_cifar: classes is 10 or 100, not ", classes);
  const auto input = open_input(path);
  const std::string bytes = read_records(*input, classes);
  const std::size_t label_bytes = classes == 10 ? 1 : 2;
  const std::size_t record_bytes = label_bytes + image_bytes;
  if (bytes.empty() || bytes.size() % record_bytes != 0) {
    input->refuse_as_other("its ", bytes.size(), " bytes are not whole records of ", record_bytes,
                           ": it is truncated, or is not CIFAR-", classes, "; download cifar-",
                           classes, "-binary.tar.gz again");
  }
  const auto rows = static_cast<std::int64_t>(bytes.size() / record_bytes);
  CifarBatch batch{uninitialized(DType::u8, {rows, 3, 32, 32}), uninitialized(DType::u8, {rows})};
  const auto labels = batch.labels.values<std::uint8_t>();
  for (std::size_t row = 0; row < labels.size(); ++row) {
    const char* image = bytes.data() + row * record_bytes + label_bytes;
    labels[row] = static_cast<std::uint8_t>(image[-1]);
    if (labels[row] >= classes) {
      input->refuse_as_other("record ", row, " has the label ", int{labels[row]},
                             ": the file is damaged, or is not CIFAR-", classes);
    }
    copy_bytes(data_of(batch.images) + row * image_bytes, image, image_bytes);
  }
  return batch;
}

}  // namespace tutti
