// Writes npz archives. libzip lays them out, and its bytes go to the draft of an AtomicFile.
#include <zip.h>

#include <algorithm>
#include <array>
#include <deque>

#include "core/interruption.hpp"
#include "core/storage.hpp"
#include "core/text.hpp"
#include "io/atomic_file.hpp"
#include "io/formats.hpp"
#include "tutti/io.hpp"

namespace tutti {
namespace {

using namespace detail;

// A libzip "source" that stands for an empty archive, and writes to the draft. Given a path
// instead, libzip would make a second temporary file of its own.
struct DraftSource {
  static zip_int64_t serve(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    DraftSource& self = *static_cast<DraftSource*>(state);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        zip_stat_init(static_cast<zip_stat_t*>(data));
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&self.error, data, length);
      case ZIP_SOURCE_TELL_WRITE: return self.position;
      case ZIP_SOURCE_SEEK_WRITE:
        self.position =
            zip_source_seek_compute_offset(self.position, self.size, data, length, &self.error);
        return self.position < 0 ? -1 : 0;
      case ZIP_SOURCE_WRITE:
        if (self.is_interrupted() ||
            !self.draft.write_at(self.position, {static_cast<const char*>(data), length})) {
          zip_error_set(&self.error, ZIP_ER_WRITE, errno);
          return -1;
        }
        self.size = std::max(self.size, self.position += static_cast<zip_int64_t>(length));
        return static_cast<zip_int64_t>(length);
      default: return 0;
    }
  }

  bool is_interrupted() try {
    interruption_point();
    return false;
  } catch (...) {  // An exception must not pass through libzip, which is C.
    interruption = std::current_exception();
    return true;
  }

  const OwnDescriptor& draft;
  std::exception_ptr interruption{};
  zip_int64_t position = 0, size = 0;
  zip_error_t error{};
};

// Returns the name under which an array is stored, or refuses one that would not be read back. A
// zip archive has its names in UTF-8 or in DOS's code page, and readers cut them at a zero byte.
std::string member_name(const AtomicFile& file, const std::string& name) {
  const bool is_ascii =
      std::ranges::all_of(name, [](unsigned char c) { return c > 0 && c < 0x80; });
  if (!is_ascii && printable(name) != name)
    file.refuse("the name " + name +
                " would not come back as it is; use UTF-8 without control characters");
  const std::string member = name + ".npy";
  if (member.size() > 0xFFFF)
    file.refuse("the name " + name.substr(0, 40) + "... is longer than 64 KiB");
  return member;
}

}  // namespace

void save_npz(const std::filesystem::path& path, const std::map<std::string, Array>& arrays) {
  // Every member gets this date, as in NumPy, so that equal arrays give equal files.
  constexpr zip_uint16_t first_of_1980 = 0x21;
  AtomicFile file(path);
  if (arrays.empty()) {  // libzip would delete an empty archive. This is its end record alone.
    constexpr std::array<char, 22> empty_archive{'P', 'K', 5, 6};
    file.write(empty_archive.data(), empty_archive.size());
    return file.commit();
  }
  std::deque<std::string> headers;  // libzip reads them when the archive is closed.
  DraftSource draft{file.draft()};
  zip_source_t* target = zip_source_function_create(DraftSource::serve, &draft, nullptr);
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open_from_source(target, ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(target);
    file.refuse("out of memory");
  }
  for (const auto& [name, array] : arrays) {
    const std::string member = member_name(file, name);
    std::string& header = headers.emplace_back(npy_header(array));
    const std::array<zip_buffer_fragment_t, 2> parts{
        {{reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
         {reinterpret_cast<zip_uint8_t*>(data_of(array)), bytes_of(array)}}};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), parts.data(), parts.size(), 0);
    const zip_int64_t index = zip_file_add(archive.get(), member.c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) != 0 ||
        zip_file_set_dostime(archive.get(), index, 0, first_of_1980, 0) != 0) {
      file.refuse(zip_strerror(archive.get()));
    }
  }
  if (zip_close(archive.get()) != 0) {
    if (draft.interruption) std::rethrow_exception(draft.interruption);
    file.refuse(zip_strerror(archive.get()));
  }
  std::ignore = archive.release();  // Closing freed it.
  file.commit();
}

}  // namespace tutti
