#include <cmath>
#include <limits>

#include "test/io/bytes.hpp"
#include "test/io/fixtures.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

// Checks that extreme values of the type Stored load as Loaded, in every byte order and version.
template <class Stored, class Loaded>
void check_encoding(const std::string& code, char idx_type = 0) {
  using Limits = std::numeric_limits<Stored>;
  const std::vector<Stored> values{Limits::lowest(), 1, Limits::max()};
  const Array wanted = array<Loaded>({3}, {values.begin(), values.end()});
  CAPTURE(code);
  for (const char order : {'<', '>', '='}) {
    for (const char version : {1, 2, 3}) {
      const auto bytes = npy(dict(order + code, "(3,)"), encode(values, order == '>'), version);
      CHECK(same(from_bytes(load_npy, bytes), wanted));
    }
  }
  if (idx_type != 0) {
    const std::string bytes = idx(idx_type, {3}, encode(values, true));
    CHECK(same(from_bytes(load_idx, bytes), wanted));
    CHECK(same(from_bytes(load_idx, gzip(bytes)), wanted));
    const std::string members = gzip(bytes.substr(0, 6)) + gzip("") + gzip(bytes.substr(6));
    CHECK(same(from_bytes(load_idx, members + std::string(9, '\0')), wanted));
    static Array made;
    const auto into_made = +[](const std::filesystem::path& path) {
      return load_idx_into(path,
                           [](DType dtype, const Shape&) { return made = zeros(dtype, {3}); });
    };
    CHECK(same(from_bytes(into_made, bytes), wanted));
    CHECK(same(made, wanted));
    CHECK_REFUSED(from_bytes(into_made, idx(idx_type, {1, 3}, encode(values, true))),
                  "made for it");
  }
}

}  // namespace

TEST_CASE("every numeric type is read, and widened if it has no dtype") {
  check_encoding<bool, bool>("b1");
  check_encoding<std::uint8_t, std::uint8_t>("u1", 0x08);
  check_encoding<std::int8_t, std::int32_t>("i1", 0x09);
  check_encoding<std::int16_t, std::int32_t>("i2", 0x0B);
  check_encoding<std::uint16_t, std::int32_t>("u2");
  check_encoding<std::int32_t, std::int32_t>("i4", 0x0C);
  check_encoding<std::uint32_t, std::int64_t>("u4");
  check_encoding<std::int64_t, std::int64_t>("i8");
  check_encoding<float, float>("f4", 0x0D);
  check_encoding<double, double>("f8", 0x0E);
}

TEST_CASE("uint64 is read while it fits, and any nonzero byte is true") {
  const auto load = [](std::uint64_t value) {
    return from_bytes(load_npy, npy(dict("<u8", "()"), encode(std::vector{value})));
  };
  CHECK(load(INT64_MAX).item<std::int64_t>() == INT64_MAX);
  CHECK_REFUSED(load(UINT64_MAX), "2^63");
  CHECK(same(from_bytes(load_npy, npy(dict("|b1", "()"), "\7")), scalar(true)));
}

TEST_CASE("float16 is read exactly") {
  const std::string data = encode<std::uint16_t>({0x3C00, 0xC100, 0x7BFF, 1, 0xFC00, 0x7E00});
  const Array got = from_bytes(load_npy, npy(dict("<f2", "(6,)"), data));
  CHECK(same(got.slice(0, 5), array<float>({5}, {1, -2.5, 65504, 0x1p-24, -INFINITY})));
  CHECK(std::isnan(got.values<float>()[5]));
}

TEST_CASE("Fortran order becomes row-major") {
  std::vector<int> stored(24);
  std::vector<int> wanted(24);
  for (int i = 0; i < 24; ++i) stored[i / 12 + i / 4 % 3 * 2 + i % 4 * 6] = wanted[i] = i;
  const Array got = from_bytes(load_npy, npy(dict("<i4", "(2, 3, 4)", true), encode(stored)));
  CHECK(same(got, array({2, 3, 4}, wanted)));
  CHECK(from_bytes(load_npy, npy(dict("<i4", "(0, 3)", true), "")).shape() == Shape{0, 3});
}

TEST_CASE("headers of other writers are read") {
  for (const std::string& header :
       {dict("|u1", "(1L, 2L)"),
        std::string(R"({"shape":(1,2),"fortran_order":False,"descr":"u1"})")}) {
    CHECK(same(from_bytes(load_npy, npy(header, "\1\2")), array<std::uint8_t>({1, 2}, {1, 2})));
  }
}

// a = np.arange(6).reshape(2, 3)
// np.savez_compressed("numpy.npz", fortran=np.asfortranarray(a, ">f8"), flag=True)
TEST_CASE("an archive that NumPy wrote is read") {
  const auto arrays = load_npz(numpy_archive);
  CHECK(arrays.size() == 2);
  CHECK(same(arrays.at("fortran"), array<double>({2, 3}, {0, 1, 2, 3, 4, 5})));
  CHECK(same(arrays.at("flag"), scalar(true)));
}
