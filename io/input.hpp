// The stream of bytes that every file reader uses, whether the file is plain, gzipped or a member
// of an archive. A file's header cannot be trusted, so the stream knows how much it can hold at
// most, and refuses larger claims before any memory is allocated for them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "core/message.hpp"
#include "core/text.hpp"
#include "tutti/io.hpp"

namespace tutti::detail {

// Thrown for an array whose elements tutti has no dtype for. A reader of archives may skip it.
struct UnsupportedDType : Error {
  using Error::Error;
};

class Input {
 public:
  // `most_bytes` is the most that the stream can hold, judged by the size of its file.
  Input(std::string name, std::uint64_t most_bytes) : name_(std::move(name)), left_(most_bytes) {}
  virtual ~Input() = default;

  // Returns the first few bytes, or all if there are fewer, without consuming them.
  std::string_view start();
  // Throws unless `bytes` more can be there. Call it before allocating room for them.
  void expect(std::uint64_t bytes);
  void read(void* to, std::size_t bytes);
  // Returns how many bytes it read, which is fewer than `bytes` only at the end of the stream.
  std::size_t read_up_to(void* to, std::size_t bytes);
  // Passes over `bytes`, and returns them where they lie in the file. Returns null, and consumes
  // nothing, unless the stream was opened to be mapped and they start at a multiple of `boundary`.
  std::shared_ptr<void> map(std::size_t bytes, std::size_t boundary);
  // Checks that nothing is left, which also makes compressed streams verify their checksum.
  void expect_end();

  // Throws an Error that starts with the file's name.
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(name_, ": ", parts...);
  }
  // Refuses a file of another kind than was expected. The message shows how the file starts, since
  // that is often an error page or a Git LFS pointer that was downloaded instead.
  template <class... Parts>
  [[noreturn]] void refuse_as_other(const Parts&... parts) {
    refuse(parts..., describe_start());
  }
  template <class... Parts>
  [[noreturn]] void refuse_elements(const Parts&... parts) const {
    throw UnsupportedDType(printable(cat(name_, ": ", parts...)));
  }

  Halves halves = Halves::widen;  // What `read_array` does with those.

 protected:
  virtual std::size_t read_some(void* to, std::size_t bytes) = 0;  // Returns 0 at the end.
  // Returns the whole of a file that is to be mapped, and has `read_some` go on at `position`.
  virtual std::shared_ptr<void> map_and_seek(std::uint64_t /*position*/) { return nullptr; }

 private:
  std::string describe_start();
  [[noreturn]] void refuse_as_truncated(const std::string& detail);

  std::string name_;
  std::uint64_t left_;
  std::optional<std::string> start_;
  std::size_t start_read_ = 0;
  std::uint64_t position_ = 0;
};

// Deflate cannot shrink data by more than this factor.
inline constexpr std::uint64_t max_deflate_ratio = 1032;

// `never` is for a format whose first bytes may be gzip's by chance.
enum class Inflate { if_gzipped, never };
// `map` has `read_array` leave in the file whatever needs no conversion.
enum class Reading { copy, map };
std::unique_ptr<Input> open_input(const std::filesystem::path& path,
                                  Inflate inflate = Inflate::if_gzipped,
                                  Reading reading = Reading::copy, Halves halves = Halves::widen);

// How a file stores the elements of an array.
struct Encoding {
  char kind;  // NumPy's 'b', 'u', 'i' or 'f', or 'B' for bfloat
  std::size_t size;
  bool big_endian = false;
};

// Returns the size of an array in the file. Refuses a shape that tutti cannot hold.
std::size_t stored_bytes(const Input& input, Encoding encoding, const Shape& shape);
// Reads a dense array. Elements that have no dtype of their own are widened to the nearest dtype.
Array read_array(Input& input, Encoding encoding, const Shape& shape);

}  // namespace tutti::detail
