// npz: a zip archive of npy files.
#include <zip.h>

#include <algorithm>
#include <array>
#include <deque>
#include <fstream>
#include <string_view>

#include "core/storage.hpp"
#include "io/atomic_file.hpp"
#include "io/npy.hpp"
#include "tutti/io.hpp"

namespace tutti {
namespace {

using namespace detail;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

constexpr std::string_view suffix = ".npy";
constexpr const char* pickled =
    "it holds a pickle, as torch.save writes, which only Python can read; write it with np.savez";
// The date of every member, as in NumPy, so that equal arrays give equal files.
constexpr zip_uint16_t first_of_1980 = 0x21;

class MemberInput final : public Input {
 public:
  MemberInput(std::string name, std::uint64_t most_bytes, zip_t* archive, zip_uint64_t index)
      : Input(std::move(name), most_bytes), file_(zip_fopen_index(archive, index, 0), zip_fclose) {
    if (!file_) refuse("cannot read it: ", zip_strerror(archive));
  }

 private:
  std::size_t read_some(void* to, std::size_t bytes) override {
    const zip_int64_t got = zip_fread(file_.get(), to, bytes);
    if (got < 0) refuse("the archive is damaged: ", zip_file_strerror(file_.get()));
    return static_cast<std::size_t>(got);
  }

  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
};

Archive open_archive(const std::filesystem::path& path) {
  std::array<char, 6> start{};
  const auto input = open_input(path);
  input->read(start.data(), start.size());
  if (start[0] == '\x93') input->refuse("this is an npy file, not an npz archive; use load_npy");
  if (start[0] == '\x80') input->refuse(pickled);
  if (start[0] != 'P' || start[1] != 'K') {
    input->refuse("this is not an npz archive; write it with np.savez");
  }
  if (std::ifstream(path).get() != 'P') input->refuse("the archive is gzipped; gunzip it first");
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) input->refuse("the archive is truncated or damaged; copy or download it again");
  return archive;
}

}  // namespace

std::map<std::string, Array> load_npz(const std::filesystem::path& path) {
  const Archive archive = open_archive(path);
  std::error_code unknown;
  // Each member uses up its bytes, or a small file could list the same data countless times.
  std::uint64_t unclaimed = std::filesystem::file_size(path, unknown);
  std::map<std::string, Array> arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), index, 0, &member) != 0) {
      fail(path.string(), ": the archive is damaged: ", zip_strerror(archive.get()));
    }
    std::string name = member.name;
    if (name.ends_with('/')) continue;
    if (name.ends_with(".pkl")) fail(path.string(), ": ", pickled);
    if (member.comp_size > unclaimed) {
      fail(path.string(), ": the archive is damaged: its members claim more than it holds");
    }
    unclaimed -= member.comp_size;
    const std::uint64_t ratio = member.comp_method == ZIP_CM_STORE ? 1 : max_deflate_ratio;
    MemberInput input(cat(path.string(), ": ", name),
                      std::min(member.size, member.comp_size * ratio), archive.get(), index);
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    if (!arrays.emplace(name, read_npy(input)).second) input.refuse("the name occurs twice");
  }
  return arrays;
}

void save_npz(const std::filesystem::path& path, const std::map<std::string, Array>& arrays) {
  AtomicFile file(path);
  if (arrays.empty()) {  // libzip would delete an empty archive. This is its end record alone.
    constexpr std::array<char, 22> empty_archive{'P', 'K', 5, 6};
    file.write(empty_archive.data(), empty_archive.size());
    return file.commit();
  }
  std::deque<std::string> headers;  // libzip reads them when the archive is closed.
  Archive archive(zip_open(file.draft().c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) file.refuse(system_message(errno));
  for (const auto& [name, array] : arrays) {
    std::string& header = headers.emplace_back(npy_header(array));
    const std::array<zip_buffer_fragment_t, 2> parts{
        {{reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
         {reinterpret_cast<zip_uint8_t*>(data_of(array)), bytes_of(array)}}};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), parts.data(), parts.size(), 0);
    const zip_int64_t index =
        zip_file_add(archive.get(), cat(name, suffix).c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) != 0 ||
        zip_file_set_dostime(archive.get(), index, 0, first_of_1980, 0) != 0) {
      file.refuse(zip_strerror(archive.get()));
    }
  }
  if (zip_close(archive.get()) != 0) file.refuse(zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing freed it.
  file.commit();
}

}  // namespace tutti
