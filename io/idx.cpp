// Reads IDX files, the format of MNIST: two zero bytes, a type, the number of axes, big-endian
// extents, and then big-endian data.
#include <array>
#include <optional>

#include "core/storage.hpp"
#include "io/input.hpp"
#include "tutti/io.hpp"

namespace tutti {
namespace {

using namespace detail;

std::optional<Encoding> encoding_of(unsigned char type) {
  switch (type) {
    case 0x08: return Encoding{'u', 1, true};
    case 0x09: return Encoding{'i', 1, true};
    case 0x0B: return Encoding{'i', 2, true};
    case 0x0C: return Encoding{'i', 4, true};
    case 0x0D: return Encoding{'f', 4, true};
    case 0x0E: return Encoding{'f', 8, true};
    default: return std::nullopt;
  }
}

Array read_into(Input& input, Encoding encoding, const Shape& shape,
                const std::function<Array(DType, Shape)>& make) {
  const auto made = [&](DType dtype) {
    Array array = make(dtype, shape);
    if (array.dtype() != dtype || array.shape() != shape) {
      input.refuse("it holds ", dtype, shape, ", but the array made for it is ", array.dtype(),
                   array.shape(), "; make one of the dtype and shape that are asked for");
    }
    return array;
  };
  if (make && encoding.kind == 'u') {
    input.expect(stored_bytes(input, encoding, shape));
    Array array = made(DType::u8);
    input.read(data_of(array), bytes_of(array));
    return array;
  }
  Array decoded = read_array(input, encoding, shape);
  if (!make) return decoded;
  Array array = made(decoded.dtype());
  copy_bytes(data_of(array), data_of(decoded), bytes_of(array));
  return array;
}

}  // namespace

Array load_idx_into(const std::filesystem::path& path,
                    const std::function<Array(DType, Shape)>& make) {
  const auto input = open_input(path);
  std::array<unsigned char, 4> word{};
  input->read(word.data(), word.size());
  const auto encoding = encoding_of(word[2]);
  if (word[0] != 0 || word[1] != 0 || !encoding) {
    input->refuse_as_other("this is not an IDX file: it does not start with 00 00 and a type");
  }
  Shape shape(word[3]);
  for (std::int64_t& extent : shape) {
    input->read(word.data(), word.size());
    for (const unsigned char byte : word) extent = extent * 256 + byte;
  }
  Array array = read_into(*input, *encoding, shape, make);
  input->expect_end();
  return array;
}

Array load_idx(const std::filesystem::path& path) { return load_idx_into(path, nullptr); }

}  // namespace tutti
