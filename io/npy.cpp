// NumPy's npy format: a magic string, a version, the length of a header, the header, then the
// elements of one array.
#include <array>
#include <charconv>
#include <string_view>

#include "core/shape.hpp"
#include "core/storage.hpp"
#include "io/atomic_file.hpp"
#include "io/formats.hpp"
#include "tutti/io.hpp"

namespace tutti::detail {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

// An npy header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (3,)}.
class Header {
 public:
  Header(const Input& input, std::string_view text) : input_(input), text_(text) {}

  Encoding encoding() const {
    std::string_view rest = value("descr");
    if (rest.starts_with('[')) {
      input_.refuse_elements("it holds records; save each field as an array of its own");
    }
    if (rest.size() < 4 || (rest[0] != '\'' && rest[0] != '"')) damaged();
    const std::string_view descr = rest.substr(1, rest.find(rest[0], 1) - 1);
    rest = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
    if (rest.starts_with('O')) {
      input_.refuse_elements("it holds pickled Python objects; save a plain numeric array, ",
                             "for example with np.asarray(x, dtype=np.float32)");
    }
    if (rest.size() != 2 || std::string_view("buif").find(rest[0]) == std::string_view::npos ||
        std::string_view("1248").find(rest[1]) == std::string_view::npos) {
      input_.refuse_elements(
          "its elements are of type '", descr.substr(0, 20),
          "', which tutti cannot hold; save them as float32, float64 or integers");
    }
    return {rest[0], static_cast<std::size_t>(rest[1] - '0'), descr.starts_with('>')};
  }

  bool fortran_order() const {
    const std::string_view rest = value("fortran_order");
    if (!rest.starts_with("True") && !rest.starts_with("False")) damaged();
    return rest.starts_with("True");
  }

  Shape shape() const {
    std::string_view rest = value("shape");
    if (!rest.starts_with('(')) damaged();
    Shape shape;
    // Python 2 wrote an L after each extent.
    for (rest = skip(rest.substr(1), " "); !rest.starts_with(')'); rest = skip(rest, "L, ")) {
      const auto [end, error] =
          std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
      if (error != std::errc()) damaged();
      rest.remove_prefix(end - rest.data());
    }
    return shape;
  }

 private:
  static std::string_view skip(std::string_view text, std::string_view characters) {
    return text.substr(std::min(text.find_first_not_of(characters), text.size()));
  }

  // Returns the text that follows a key and its colon.
  std::string_view value(std::string_view key) const {
    const std::size_t at = text_.find(key);
    if (at == std::string_view::npos) damaged();
    const std::string_view rest = skip(text_.substr(at + key.size()), "'\" ");
    if (!rest.starts_with(':')) damaged();
    return skip(rest.substr(1), " ");
  }

  [[noreturn]] void damaged() const { input_.refuse("its npy header is damaged"); }

  const Input& input_;
  std::string_view text_;
};

// `stored` has the right shape, but its elements are in column-major order.
Array from_fortran_order(const Array& stored) {
  const Shape& shape = stored.shape();
  Array result = uninitialized(stored.dtype(), shape);
  const Shape strides = dense_strides(shape);
  const std::size_t size = size_of(stored.dtype());
  Shape position(shape.size());
  std::int64_t to = 0;
  const std::byte* const source = data_of(stored);
  for (std::int64_t from = 0; from < stored.size(); ++from) {
    std::memcpy(data_of(result) + to * size, source + from * size, size);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {  // The first axis runs fastest.
      to += strides[axis];
      if (++position[axis] < shape[axis]) break;
      to -= strides[axis] * std::exchange(position[axis], 0);
    }
  }
  return result;
}

}  // namespace

Array read_npy(Input& input) {
  std::array<char, 8> start{};
  input.read(start.data(), start.size());
  const std::string_view seen(start.data(), start.size());
  if (seen.starts_with("PK")) input.refuse("this is a zip archive, not an npy file; use load_npz");
  if (!seen.starts_with(magic))
    input.refuse_as_other("this is not an npy file; write it with np.save");
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) input.refuse("npy version ", version, " is not known");

  std::uint32_t length = 0;
  input.read(&length, version == 1 ? 2 : 4);
  if (length > 1U << 20) input.refuse("its npy header is damaged: it claims ", length, " bytes");
  input.expect(length);
  std::string text(length, ' ');
  input.read(text.data(), length);

  const Header header(input, text);
  const bool fortran_order = header.fortran_order();
  const Encoding encoding = header.encoding();
  const Array array = read_array(input, encoding, header.shape());
  input.expect_end();
  return fortran_order ? from_fortran_order(array) : array;
}

std::string npy_header(const Array& array) {
  if (array.dtype() == DType::bf16)
    fail(
        "NumPy's files have no bf16; save it as safetensors, or convert it to f32, which is exact");
  const char* descr = by_dtype(array.dtype(), "|b1", "|u1", "<i4", "<i8", "<f4", "<f8", "", "<f2");
  std::string dict = cat("{'descr': '", descr, "', 'fortran_order': False, 'shape': (");
  for (const std::int64_t extent : array.shape()) dict += std::to_string(extent) + ", ";
  dict += "), }";
  constexpr std::size_t preamble = magic.size() + 4;
  dict.resize(round_up(preamble + dict.size() + 1, 64) - preamble, ' ');
  dict.back() = '\n';
  return cat(magic, '\1', '\0', static_cast<char>(dict.size() % 256),
             static_cast<char>(dict.size() / 256), dict);
}

}  // namespace tutti::detail

namespace tutti {

Array load_npy(const std::filesystem::path& path, Halves halves) {
  using namespace detail;
  return read_npy(*open_input(path, Inflate::if_gzipped, Reading::copy, halves));
}

Array map_npy(const std::filesystem::path& path, Halves halves) {
  using namespace detail;
  return read_npy(*open_input(path, Inflate::if_gzipped, Reading::map, halves));
}

void save_npy(const std::filesystem::path& path, const Array& array) {
  detail::AtomicFile file(path);
  const std::string header = detail::npy_header(array);
  file.write(header.data(), header.size());
  file.write(detail::data_of(array), detail::bytes_of(array));
  file.commit();
}

}  // namespace tutti
