// Reads npz files, which are zip archives of npy files.
#include <zip.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string_view>

#include "io/formats.hpp"
#include "tutti/io.hpp"

namespace tutti {
namespace {

using namespace detail;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

constexpr std::string_view suffix = ".npy";
constexpr const char* pickled =
    "it holds a pickle, as torch.save writes, which only Python can read; write it with np.savez";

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
    input->refuse_as_other("this is not an npz archive; write it with np.savez");
  }
  if (std::ifstream(path).get() != 'P') input->refuse("the archive is gzipped; gunzip it first");
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) input->refuse("the archive is truncated or damaged; copy or download it again");
  return archive;
}

}  // namespace

std::map<std::string, Array> detail::read_npz(const std::filesystem::path& path,
                                              const NameFilter& wanted, const NameFilter& may_skip,
                                              Halves halves) {
  const Archive archive = open_archive(path);
  std::error_code unknown;
  // The members together may claim no more than the file's size. Otherwise a small file could list
  // the same data countless times.
  std::uint64_t unclaimed = std::filesystem::file_size(path, unknown);
  std::map<std::string, Array> arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    // The name is read raw, since libzip would take one with a control character for DOS's code
    // page.
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &member) != 0) {
      fail(path.string(), ": the archive is damaged: ", zip_strerror(archive.get()));
    }
    std::string name = member.name;
    if (name.ends_with('/')) continue;
    if (name.ends_with(".pkl")) fail(path.string(), ": ", pickled);
    if (member.comp_size > unclaimed) {
      fail(path.string(), ": the archive is damaged: its members claim more than it holds");
    }
    unclaimed -= member.comp_size;
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    if (!wanted(name)) continue;
    const std::uint64_t ratio = member.comp_method == ZIP_CM_STORE ? 1 : max_deflate_ratio;
    MemberInput input(cat(path.string(), ": ", member.name),
                      std::min(member.size, member.comp_size * ratio), archive.get(), index);
    input.halves = halves;
    try {
      if (!arrays.emplace(name, read_npy(input)).second) input.refuse("the name occurs twice");
    } catch (const UnsupportedDType& unsupported) {
      if (!may_skip(name)) fail(unsupported.what(), ", or leave it out (in C++, load_npz_if can)");
    }
  }
  return arrays;
}

std::map<std::string, Array> load_npz_if(const std::filesystem::path& path,
                                         const NameFilter& wanted, Halves halves) {
  return read_npz(path, wanted, [](const std::string& /*name*/) { return false; }, halves);
}

std::map<std::string, Array> load_npz(const std::filesystem::path& path, Halves halves) {
  return load_npz_if(path, [](const std::string& /*name*/) { return true; }, halves);
}

}  // namespace tutti
