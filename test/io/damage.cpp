// No file may cause a crash, a hang or, where the format can tell, wrong values.
#include <sys/stat.h>

#include "test/io/bytes.hpp"
#include "test/io/fixtures.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

const std::string payload = encode<std::int16_t>({1, 2, 3, 4, 5, 6});
const std::string npy_file = npy(dict("<i2", "(2, 3)"), payload);
const std::string idx_file = idx(0x0B, {2, 3}, payload);
const std::string tensors_file =
    safetensors('{' + tensor("a", "I16", "2,3", "0,12") + '}', payload);

// A stored archive of one member, whose headers say that it has these sizes.
std::string archive_claiming(const std::string& member, std::uint32_t packed, std::uint32_t size) {
  using U16 = std::uint16_t;
  using U32 = std::uint32_t;
  const U32 sum = crc32(0, reinterpret_cast<const Bytef*>(member.data()), member.size());
  const std::string common =
      encode<U16>({20, 0, 0, 0, 0x21}) + encode<U32>({sum, packed, size}) + encode<U16>({1, 0});
  const std::string local = "PK\3\4" + common + 'x' + member;
  const std::string entry = "PK\1\2" + encode<U16>({20}) + common + std::string(14, '\0') + 'x';
  return local + entry + "PK\5\6" + encode<U16>({0, 0, 1, 1}) +
         encode<U32>({static_cast<U32>(entry.size()), static_cast<U32>(local.size())}) +
         encode<U16>({0});
}

std::string stored_archive() {
  const Scratch folder;
  save_npz(folder / "a", {{"x", array<int>({3}, {1, 2, 3})}});
  return contents_of(folder / "a");
}

void check_every_cut(auto load, const std::string& bytes) {
  CHECK_NOTHROW(from_bytes(load, bytes));
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CAPTURE(size);
    CHECK_THROWS_AS(from_bytes(load, bytes.substr(0, size)), Error);
  }
}

// With any one byte changed, the file is refused or what is read is `acceptable`.
void check_every_flip(auto load, const std::string& bytes, auto acceptable) {
  const auto whole = from_bytes(load, bytes);
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    for (const int mask : {0x01, 0x80}) {
      CAPTURE(at);
      std::string damaged = bytes;
      damaged[at] ^= mask;
      try {
        const bool accepted = acceptable(from_bytes(load, damaged), whole);
        CHECK(accepted);
      } catch (const Error& error) {
        CHECK(error.what() == doctest::Contains("/file"));
      }
    }
  }
}

}  // namespace

TEST_CASE("a file cut at any length is refused") {
  check_every_cut(load_npy, npy_file);
  check_every_cut(load_npy, gzip(npy_file));
  check_every_cut(load_idx, idx_file);
  check_every_cut(load_idx, gzip(idx_file));
  check_every_cut(load_safetensors, tensors_file);
  check_every_cut(load_npz, stored_archive());
  check_every_cut(load_npz, contents_of(numpy_archive));
}

TEST_CASE("a changed byte never changes a shape, nor any value that has a checksum") {
  const auto same_shape = [](const Array& a, const Array& b) { return a.shape() == b.shape(); };
  check_every_flip(load_npy, npy_file, same_shape);
  check_every_flip(load_idx, idx_file, same_shape);
  check_every_flip(load_npy, gzip(npy_file), same);
  check_every_flip(load_idx, gzip(idx_file), same);
  check_every_flip(load_safetensors, tensors_file, [&](const auto& got, const auto& wanted) {
    return got.size() == 1 && same_shape(got.begin()->second, wanted.at("a"));
  });
  const auto same_arrays = [](const auto& got, const auto& wanted) {
    // Zip has no checksum for names.
    return std::ranges::is_permutation(
        got, wanted, [](const auto& a, const auto& b) { return same(a.second, b.second); });
  };
  check_every_flip(load_npz, stored_archive(), same_arrays);
  check_every_flip(load_npz, contents_of(numpy_archive), same_arrays);
}

// Trying to allocate terabytes would fail with another message.
TEST_CASE("a header that claims more than its file holds is refused before any allocation") {
  const std::string huge = tensor("b", "U8", "8000000000000", "1,8000000000001");
  CHECK_REFUSED(from_bytes(load_safetensors,
                           safetensors('{' + tensor("a", "U8", "", "0,1") + ',' + huge + '}', "a")),
                "asks for 8000000000001 more bytes");
  CHECK_REFUSED(from_bytes(load_safetensors, encode<std::uint64_t>({99'999'999}) + "{}"),
                "asks for 99999998 more bytes");
  const std::string member = npy(dict("|u1", "(2000000000,)"), "");
  CHECK_NOTHROW(from_bytes(load_npz, archive_claiming(npy_file, npy_file.size(), npy_file.size())));
  CHECK_REFUSED(from_bytes(load_npz, archive_claiming(member, member.size(), 1U << 31)),
                "asks for 2000000000 more bytes");
  CHECK_REFUSED(from_bytes(load_npz, archive_claiming(member, 1U << 31, 1U << 31)),
                "claim more than it holds");
  CHECK_REFUSED(from_bytes(load_npy, npy(dict("<f8", "(1000000000000,)"), "")), "truncated");
  CHECK_REFUSED(from_bytes(load_idx, gzip(idx(0x08, {1U << 31, 1000}, ""))), "truncated");
  CHECK_REFUSED(from_bytes(load_idx, idx(0x08, {~0U, ~0U, ~0U}, "")), "too large");
  CHECK_REFUSED(from_bytes(load_npy, npy(dict("<f8", "(-1,)"), "")), "negative");
  CHECK_REFUSED(from_bytes(load_npy, npy(dict("<f8", "(99999999999999999999,)"), "")), "damaged");
}

TEST_CASE("what cannot be read gets its cause and a remedy") {
  CHECK_REFUSED(from_bytes(load_npy, npy(dict("|O", "()"), "")), "pickled");
  CHECK_REFUSED(from_bytes(load_npy, npy(dict("<c8", "()"), "")), "'<c8'");
  CHECK_REFUSED(from_bytes(load_npy, npy(dict("<U12", "()"), "")), "'<U12'");
  CHECK_REFUSED(from_bytes(load_npy, npy("{'descr': [('a', '<i4')], 'fortran_order': False}", "")),
                "records");
  CHECK_REFUSED(from_bytes(load_npy, npy(dict("|u1", "()"), "x", 4)), "version 4");
  CHECK_REFUSED(from_bytes(load_npy, npy_file + npy_file), "more data");
  CHECK_REFUSED(from_bytes(load_npy, stored_archive()), "use load_npz");
  CHECK_REFUSED(from_bytes(load_npz, npy_file), "use load_npy");
  CHECK_REFUSED(from_bytes(load_npz, "\x80\2}q and so on"), "pickle");
  CHECK_REFUSED(from_bytes(load_npz, gzip(stored_archive())), "gunzip");
  CHECK_REFUSED(from_bytes(load_idx, "<html>Not found</html>"), "not an IDX file");

  const Scratch folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_REFUSED(load_npz(folder / "pipe"), "not a regular file");
  CHECK_REFUSED(load_idx(folder.path()), "not a regular file");
  CHECK_REFUSED(load_npy(folder / "missing"), "missing: No such file");
}
