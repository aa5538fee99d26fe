#include "io/input.hpp"

#include <fcntl.h>
#include <isa-l/igzip_lib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "core/descriptor.hpp"
#include "core/interruption.hpp"
#include "core/shape.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr const char* truncated = "the file is truncated; copy or download it again";
constexpr std::size_t start_bytes = 64;
constexpr std::size_t longest_read = 1U << 24;

bool is_gzip(const std::uint8_t* start) { return start[0] == 0x1F && start[1] == 0x8B; }

class PlainInput final : public Input {
 public:
  PlainInput(const std::filesystem::path& path, std::uint64_t size, Descriptor file,
             Reading reading)
      : Input(path.string(), size), file_(std::move(file)) {
    if (reading == Reading::map && size > 0) mapping_ = map_file(file_.get(), size, path.string());
  }

 private:
  std::size_t read_some(void* to, std::size_t bytes) override {
    while (true) {
      const ssize_t got = ::read(file_.get(), to, bytes);
      if (got >= 0) return static_cast<std::size_t>(got);
      if (errno != EINTR) refuse("cannot read it: ", system_message(errno));
    }
  }

  std::shared_ptr<void> map_and_seek(std::uint64_t position) override {
    if (mapping_) lseek(file_.get(), static_cast<off_t>(position), SEEK_SET);
    return mapping_;
  }

  Descriptor file_;
  std::shared_ptr<void> mapping_;
};

// ISA-L inflates twice as fast as zlib, and as a stream.
class GzipInput final : public Input {
 public:
  GzipInput(const std::filesystem::path& path, std::uint64_t size, std::unique_ptr<Input> file)
      : Input(path.string(), size * max_deflate_ratio), file_(std::move(file)), buffer_(1U << 17) {
    isal_inflate_init(&state_);
    start_member();
  }

 private:
  std::size_t read_some(void* to, std::size_t bytes) override {
    state_.next_out = static_cast<std::uint8_t*>(to);
    state_.avail_out = bytes;
    while (state_.avail_out == bytes) {
      if (state_.block_state == ISAL_BLOCK_FINISH && !start_member()) break;
      const bool starved = state_.avail_in == 0 && refill() == 0;
      if (isal_inflate(&state_) != ISAL_DECOMP_OK)
        refuse("the compressed data is damaged; copy or download the file again");
      if (starved && state_.avail_out == bytes && state_.block_state != ISAL_BLOCK_FINISH)
        refuse(truncated);
    }
    return bytes - state_.avail_out;
  }

  std::size_t refill() {
    const std::size_t kept = state_.avail_in;
    if (kept > 0) std::memmove(buffer_.data(), state_.next_in, kept);
    state_.next_in = buffer_.data();
    return state_.avail_in = kept + file_->read_up_to(buffer_.data() + kept, buffer_.size() - kept);
  }

  // A gzip file may be several members in a row. Returns false if no other follows. As gunzip does,
  // this ignores any other bytes after a member.
  bool start_member() {
    if (refill() < 2 || !is_gzip(buffer_.data())) return false;
    isal_inflate_reset(&state_);
    state_.crc_flag = ISAL_GZIP;
    return true;
  }

  std::unique_ptr<Input> file_;
  std::vector<std::uint8_t> buffer_;
  inflate_state state_{};
};

// Reads the elements of `raw` as From, and returns an array of what `decode` makes of each.
template <class From, class Decode>
Array widen(const Array& raw, const Shape& shape, Decode decode) {
  using To = decltype(decode(From{}));
  Array result = uninitialized(dtype_of<To>(), shape);
  const auto* from = reinterpret_cast<const From*>(data_of(raw));
  std::transform(from, from + result.size(), result.values<To>().data(), decode);
  return result;
}

Array decode(const Input& input, const Array& raw, Encoding encoding, const Shape& shape) {
  const auto is = [&](char kind, std::size_t size) {
    return encoding.kind == kind && encoding.size == size;
  };
  const auto as = [&](DType dtype) { return wrap(dtype, shape, Access::data(raw)); };
  const auto to_i32 = [](auto value) { return static_cast<std::int32_t>(value); };
  if (is('u', 1)) return as(DType::u8);
  if (is('i', 4)) return as(DType::i32);
  if (is('i', 8)) return as(DType::i64);
  if (is('f', 4)) return as(DType::f32);
  if (is('f', 8)) return as(DType::f64);
  if (is('b', 1)) return widen<std::uint8_t>(raw, shape, [](auto byte) { return byte != 0; });
  if (is('i', 1)) return widen<std::int8_t>(raw, shape, to_i32);
  if (is('i', 2)) return widen<std::int16_t>(raw, shape, to_i32);
  if (is('u', 2)) return widen<std::uint16_t>(raw, shape, to_i32);
  if (is('u', 4)) return widen<std::uint32_t>(raw, shape, [](auto v) { return std::int64_t{v}; });
  if (is('f', 2) || is('B', 2)) {
    const Array halves = as(is('f', 2) ? DType::f16 : DType::bf16);
    return input.halves == Halves::keep ? halves : halves.astype(DType::f32);
  }
  if (is('u', 8)) {
    Array result = as(DType::i64);
    if (std::ranges::any_of(result.values<std::int64_t>(), [](auto v) { return v < 0; })) {
      input.refuse("it holds uint64 values of 2^63 or more, which no dtype here can hold");
    }
    return result;
  }
  input.refuse_elements("its elements are of type ", encoding.kind, encoding.size,
                        ", which tutti cannot hold; save them as float32, float64 or integers");
}

}  // namespace

std::string_view Input::start() {
  if (start_) return *start_;
  std::string bytes(start_bytes, '\0');
  std::size_t done = 0;
  for (std::size_t got = 1; got != 0 && done < bytes.size(); done += got)
    got = read_some(&bytes[done], bytes.size() - done);
  return start_.emplace(bytes, 0, done);
}

std::string Input::describe_start() {
  if (start().empty()) return " (the file is empty)";
  return cat(start().size() < start_bytes ? " (all that it holds is \"" : " (it starts with \"",
             start(), "\")");
}

void Input::refuse_as_truncated(const std::string& detail) {
  refuse(truncated, detail, start().size() < start_bytes ? describe_start() : "");
}

void Input::expect(std::uint64_t bytes) {
  if (bytes > left_) refuse_as_truncated(cat(" (its header asks for ", bytes, " more bytes)"));
}

void Input::read(void* to, std::size_t bytes) {
  expect(bytes);
  if (read_up_to(to, bytes) != bytes) refuse_as_truncated("");
}

std::size_t Input::read_up_to(void* to, std::size_t bytes) {
  std::size_t done = start().copy(static_cast<char*>(to), bytes, start_read_);
  start_read_ += done;
  for (std::size_t got = 1; got != 0 && done < bytes; done += got) {
    interruption_point();
    got = read_some(static_cast<std::byte*>(to) + done, std::min(bytes - done, longest_read));
  }
  left_ -= std::min<std::uint64_t>(left_, done);
  position_ += done;
  return done;
}

std::shared_ptr<void> Input::map(std::size_t bytes, std::size_t boundary) {
  if (position_ % boundary != 0) return nullptr;
  const std::uint64_t end = position_ + bytes;
  auto file = map_and_seek(std::max<std::uint64_t>(end, start().size()));
  if (!file) return nullptr;
  start_read_ = std::min<std::uint64_t>(end, start().size());
  left_ -= bytes;
  return {file, static_cast<std::byte*>(file.get()) + std::exchange(position_, end)};
}

void Input::expect_end() {
  if (char extra = 0; read_up_to(&extra, 1) != 0) {
    refuse("it holds more data than its header describes: it is damaged, or holds several arrays");
  }
}

std::unique_ptr<Input> open_input(const std::filesystem::path& path, Inflate inflate,
                                  Reading reading, Halves halves) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) {
    fail("cannot open ", path.string(), ": ", system_message(errno));
  }
  if (!S_ISREG(status.st_mode)) fail(path.string(), " is not a regular file");
  std::uint8_t magic[2]{};
  const bool gzipped = pread(file.get(), magic, 2, 0) == 2 && is_gzip(magic);
  const auto size = static_cast<std::uint64_t>(status.st_size);
  std::unique_ptr<Input> input = std::make_unique<PlainInput>(path, size, std::move(file), reading);
  if (gzipped && inflate != Inflate::never)
    input = std::make_unique<GzipInput>(path, size, std::move(input));
  input->halves = halves;
  return input;
}

std::size_t stored_bytes(const Input& input, Encoding encoding, const Shape& shape) {
  if (shape.size() > max_axes) input.refuse("it has more than ", max_axes, " axes");
  try {
    return static_cast<std::size_t>(element_count(shape)) * encoding.size;
  } catch (const Error& error) {
    input.refuse("its header is damaged: ", error.what());
  }
}

Array read_array(Input& input, Encoding encoding, const Shape& shape) {
  const std::size_t bytes = stored_bytes(input, encoding, shape);
  input.expect(bytes);
  const Shape flat{static_cast<std::int64_t>(bytes)};
  if (auto mapped = encoding.big_endian ? nullptr : input.map(bytes, encoding.size))
    return decode(input, wrap(DType::u8, flat, std::move(mapped)), encoding, shape);
  const Array raw = uninitialized(DType::u8, flat);
  std::byte* data = data_of(raw);
  input.read(data, bytes);
  if (encoding.big_endian && encoding.size > 1) {
    for (std::size_t at = 0; at < bytes; at += encoding.size) {
      std::reverse(data + at, data + at + encoding.size);
    }
  }
  return decode(input, raw, encoding, shape);
}

}  // namespace tutti::detail
