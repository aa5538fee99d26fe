// Reads and writes the safetensors format: a 64-bit length, that many bytes of JSON to describe the
// tensors, then their data with no gaps.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>

#include "core/shape.hpp"
#include "core/storage.hpp"
#include "io/atomic_file.hpp"
#include "io/formats.hpp"
#include "tutti/io.hpp"

namespace tutti {
namespace {

using namespace detail;
using nlohmann::json;

constexpr std::uint64_t longest_header = 100'000'000;
constexpr std::string_view metadata_key = "__metadata__";

struct ElementType {
  std::string_view name;
  Encoding encoding;
};

// The element types that can be read.
constexpr ElementType element_types[]{
    {"BOOL", {'b', 1}}, {"U8", {'u', 1}},  {"U16", {'u', 2}}, {"U32", {'u', 4}}, {"U64", {'u', 8}},
    {"I8", {'i', 1}},   {"I16", {'i', 2}}, {"I32", {'i', 4}}, {"I64", {'i', 8}}, {"F16", {'f', 2}},
    {"BF16", {'B', 2}}, {"F32", {'f', 4}}, {"F64", {'f', 8}}};

struct Tensor {
  std::string name;
  Encoding encoding{};
  Shape shape{};
  Shape offsets{};  // [begin, end), from the start of the data
};

// Parses the JSON as SAX events, and stops at the first that the format does not allow. This bounds
// the nesting, and notices a repeated key, which a parsed document would silently drop.
class Header final : public json::json_sax_t {
 public:
  explicit Header(const Input& input) : input_(input) {}

  std::vector<Tensor> tensors;

  bool start_object(std::size_t) override {
    if (depth_ > 1) return unexpected();
    if (++depth_ == 2 && !in_metadata()) tensors.push_back({name_});
    fields_.clear();
    return true;
  }
  bool key(std::string& key) override {
    if (!(depth_ == 1 ? names_ : fields_).insert(key).second) damaged(key, " occurs twice");
    (depth_ == 1 ? name_ : field_) = key;
    return true;
  }
  bool end_object() override {
    if (depth_-- == 2 && !in_metadata() &&
        (fields_.size() != 3 || tensors.back().offsets.size() != 2)) {
      damaged(name_, " needs a dtype, a shape and two data_offsets");
    }
    return true;
  }
  bool string(std::string& text) override {
    if (depth_ == 2 && in_metadata()) return true;
    if (depth_ != 2 || field_ != "dtype") return unexpected();
    const auto* type = std::ranges::find(element_types, text, &ElementType::name);
    if (type == std::end(element_types)) {
      input_.refuse(name_, " is of type ", text.substr(0, 20),
                    ", which tutti cannot hold; save it as float32");
    }
    tensors.back().encoding = type->encoding;
    return true;
  }
  bool start_array(std::size_t) override {
    if (depth_++ != 2 || in_metadata()) return unexpected();
    return field_ == "shape" || field_ == "data_offsets" || unexpected();
  }
  bool number_unsigned(std::uint64_t number) override {
    if (depth_ != 3 || !std::in_range<std::int64_t>(number)) return unexpected();
    Shape& list = field_ == "shape" ? tensors.back().shape : tensors.back().offsets;
    if (list.size() == max_axes) damaged(name_, " has a list of more than ", max_axes, " numbers");
    list.push_back(static_cast<std::int64_t>(number));
    return true;
  }
  bool end_array() override { return --depth_ == 2; }
  bool null() override { return (depth_ == 1 && in_metadata()) || unexpected(); }
  bool boolean(bool) override { return unexpected(); }
  bool number_integer(std::int64_t) override { return unexpected(); }
  bool number_float(double, const std::string&) override { return unexpected(); }
  bool binary(json::binary_t&) override { return unexpected(); }
  bool parse_error(std::size_t at, const std::string&, const json::exception&) override {
    damaged("its JSON is not valid at byte ", at);
  }

  template <class... Parts>
  [[noreturn]] void damaged(const Parts&... parts) const {
    input_.refuse("its safetensors header is damaged: ", parts...);
  }

 private:
  bool in_metadata() const { return name_ == metadata_key; }
  bool unexpected() const { damaged(name_, " has a value that the format does not allow"); }

  const Input& input_;
  int depth_ = 0;
  std::string name_, field_;
  std::set<std::string> names_, fields_;
};

std::string read_header(Input& input) {
  std::uint64_t length = 0;
  char brace = 0;
  input.read(&length, sizeof length);
  input.read(&brace, 1);
  if (brace != '{' || length < 2 || length > longest_header) {
    input.refuse_as_other(
        "this is not a safetensors file; write it with safetensors.torch.save_file");
  }
  input.expect(length - 1);
  std::string text(length, brace);
  input.read(text.data() + 1, length - 1);
  return text;
}

// Returns the tensors in the order of their data, having checked that all of it fits in the file.
std::vector<Tensor> read_tensors(Input& input) {
  const std::string text = read_header(input);
  Header header(input);
  // The parser would take a zero byte for the end.
  if (text.find('\0') != std::string::npos) header.damaged("it holds a zero byte");
  json::sax_parse(text, &header);
  std::ranges::sort(header.tensors, {}, &Tensor::offsets);
  std::int64_t end = 0;
  for (const Tensor& tensor : header.tensors) {
    if (tensor.offsets[0] != end) header.damaged(tensor.name, " overlaps another or follows a gap");
    const std::size_t bytes = stored_bytes(input, tensor.encoding, tensor.shape);
    if (!std::cmp_equal(tensor.offsets[1] - end, bytes)) {
      header.damaged(tensor.name, " has the offsets ", tensor.offsets, ", but its shape needs ",
                     counted(bytes, "byte"));
    }
    end = tensor.offsets[1];
  }
  input.expect(end);
  return std::move(header.tensors);
}

std::string quoted_name(const AtomicFile& file, const std::string& name) {
  if (name == metadata_key) file.refuse("the format reserves the name " + name);
  try {
    return json(name).dump();
  } catch (const json::exception&) {
    file.refuse("the name " + name + " is not UTF-8");
  }
}

}  // namespace

bool detail::starts_as_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

std::map<std::string, Array> detail::read_safetensors(Input& input) {
  std::map<std::string, Array> arrays;
  for (const Tensor& tensor : read_tensors(input))
    arrays[tensor.name] = read_array(input, tensor.encoding, tensor.shape);
  input.expect_end();
  return arrays;
}

void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Array>& arrays) {
  // The widest elements go first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Array>> ordered(arrays.begin(), arrays.end());
  std::ranges::sort(ordered, {}, [](const auto& entry) {
    return std::pair(-static_cast<int>(size_of(entry.second.dtype())),
                     std::string_view(entry.first));
  });
  AtomicFile file(path);
  std::string header = "{";
  for (std::size_t end = 0; const auto& [name, array] : ordered) {
    const std::size_t begin = std::exchange(end, end + bytes_of(array));
    const json entry{
        {"dtype", by_dtype(array.dtype(), "BOOL", "U8", "I32", "I64", "F32", "F64", "BF16", "F16")},
        {"shape", array.shape()},
        {"data_offsets", {begin, end}}};
    header += cat(header.size() > 1 ? "," : "", quoted_name(file, name), ':', entry.dump());
  }
  header += '}';
  const std::uint64_t length = round_up(header.size(), 8);
  if (length > longest_header) file.refuse("its header would exceed the format's 100 MB");
  header.resize(length, ' ');
  file.write(&length, sizeof length);
  file.write(header.data(), header.size());
  for (const auto& [name, array] : ordered) file.write(data_of(array), bytes_of(array));
  file.commit();
}

}  // namespace tutti
