#include <cmath>
#include <limits>

#include "core/message.hpp"
#include "core/shape.hpp"
#include "test/support/checks.hpp"

using namespace tutti;
using detail::cat;
using test::same;

TEST_CASE("views share elements, and copies do not") {
  const Array whole = array<int>({3, -1}, {0, 1, 2, 3, 4, 5});
  CHECK(whole.shape() == Shape{3, 2});
  const Array copy = whole.copy();
  whole.slice(1, 3).reshape({4}).values<int>()[1] = 30;
  CHECK(same(whole, array<int>({3, 2}, {0, 1, 2, 30, 4, 5})));
  CHECK(same(copy, array<int>({3, 2}, {0, 1, 2, 3, 4, 5})));
}

TEST_CASE("a view and its values outlive the array") {
  const auto values = ones<double>({100, 3}).slice(99, 100).values<double>();
  CHECK(std::vector(values.begin(), values.end()) == std::vector{1.0, 1.0, 1.0});
}

TEST_CASE("empty arrays work like any other") {
  for (const Array& empty : {Array(), zeros<float>({0, 3}), ones<float>({2}).slice(2, 2)}) {
    CHECK(empty.size() == 0);
    CHECK(same(empty.copy().slice(0, 0), empty));
    CHECK(empty.astype(DType::u8).values<std::uint8_t>().empty());
    CHECK(empty.reshape({-1, 5}).shape() == Shape{0, 5});
  }
}

TEST_CASE("astype truncates and saturates floats, and wraps integers") {
  using I64 = std::numeric_limits<std::int64_t>;
  const Array reals = array<double>({6}, {1.9, -1.9, 300, 1e30, -HUGE_VAL, NAN});
  CHECK(same(reals.astype(DType::u8), array<std::uint8_t>({6}, {1, 0, 255, 255, 0, 0})));
  const auto wide = reals.astype(DType::i64).values<std::int64_t>();
  CHECK(std::vector(wide.begin(), wide.end()) ==
        std::vector<std::int64_t>{1, -1, 300, I64::max(), I64::min(), 0});
  const Array integers = array<int>({3}, {256, -1, 0});
  CHECK(same(integers.astype(DType::u8), array<std::uint8_t>({3}, {0, 255, 0})));
  CHECK(same(integers.astype(DType::boolean), array<bool>({3}, {true, true, false})));
  CHECK(scalar(I64::max()).item<std::int64_t>() == I64::max());
}

TEST_CASE("misuse of an array is an error that says what is wrong") {
  const Array x = zeros<float>({2, 3});
  CHECK_REFUSED(x.values<double>(), "holds f32, not f64");
  CHECK_REFUSED(x.item<float>(), "[2, 3]");
  CHECK_REFUSED(x.slice(1, 3), "[1, 3)");
  CHECK_REFUSED(x.slice(-1, 1), "[-1, 1)");
  CHECK_REFUSED(x.slice(2, 1), "[2, 1)");
  CHECK_REFUSED(scalar(1).slice(0, 0), "scalar");
  CHECK_REFUSED(x.reshape({4, -1}), "6 elements cannot have the shape [4, -1]");
  CHECK_REFUSED(x.reshape({-1, -1}), "only one extent");
  CHECK_REFUSED(array<int>({2}, {1}), "1 element cannot");
  CHECK_REFUSED(zeros<int>({2, -2}), "negative");
  CHECK_REFUSED(zeros<int>(Shape(17, 1)), "at most 16 axes");
}

TEST_CASE("a size that overflows, or cannot fit, is refused") {
  constexpr std::int64_t big = std::int64_t{1} << 32;
  CHECK_REFUSED(zeros<float>({big, big}), "too large");
  CHECK_REFUSED(zeros<float>({0, big, big}), "too large");
  CHECK_REFUSED(zeros<double>({big << 29}), "too large");
  CHECK_REFUSED(Array().reshape({big, big}), "too large");
  CHECK_REFUSED(zeros<float>({big, 1 << 16}), "out of memory: 1.0 PiB");
}

TEST_CASE("arrays print readably") {
  CHECK(cat(scalar(2.5F)) == "f32[] 2.5");
  CHECK(cat(array<bool>({2}, {true, false})) == "bool[2] [true, false]");
  CHECK(cat(zeros<int>({0, 3})) == "i32[0, 3] []");
  CHECK(cat(array<std::uint8_t>({2, 2}, {1, 200, 65, 4})) ==
        "u8[2, 2]\n[[  1, 200],\n [ 65,   4]]");
  CHECK(cat(ones<int>({2, 1, 1})) == "i32[2, 1, 1]\n[[[1]],\n\n [[1]]]");
  Array many = zeros<int>({5000});
  many.values<int>().back() = 7;
  CHECK(cat(many) == "i32[5000] [0, 0, 0, ..., 0, 0, 7]");
  CHECK(cat(zeros<float>({300, 300})).size() < 250);
}

TEST_CASE("shares cover the rows in order, and the first take the spare ones") {
  for (int total = 0; total < 20; ++total) {
    for (int parts = 1; parts < 8; ++parts) {
      std::vector<std::int64_t> dealt(parts);
      for (int row = 0; row < total; ++row) ++dealt[row % parts];
      std::int64_t first = 0;
      for (int part = 0; part < parts; first += dealt[part++]) {
        CHECK(detail::share_of(total, parts, part).first == first);
        CHECK(detail::share_of(total, parts, part).count == dealt[part]);
      }
    }
  }
}
