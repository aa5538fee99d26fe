// Arithmetic on Dims, against the same arithmetic on numbers.
#include "compile/graph/dim.hpp"

#include "test/property/cases.hpp"

namespace tutti::test {
namespace {

using namespace detail;

std::string text_of(Dim dim) {
  std::ostringstream out;
  out << dim;
  return out.str();
}

// A random expression of two names, with its value.
std::pair<Dim, std::int64_t> random_extent(Dice& dice, const Extents& extents, int depth) {
  if (depth == 0) {
    const Dim leaf = dice.one_in(3) ? Dim(dice.between(-3, 9)) : Dim(dice.one_in(2) ? "a" : "b");
    return {leaf, extents[leaf]};
  }
  const auto [x, x_value] = random_extent(dice, extents, depth - 1);
  const auto [y, y_value] = random_extent(dice, extents, dice.between(0, depth - 1));
  const auto floored = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::int64_t>(std::floor(static_cast<long double>(a) / b));
  };
  const int number = dice.between(1, 6);
  switch (dice.between(0, 5)) {
    case 0: return {x + y, x_value + y_value};
    case 1: return {x - y, x_value - y_value};
    case 2: return {x * number, x_value * number};
    case 3: return depth < 3 ? std::pair(x * y, x_value * y_value) : std::pair(-x, -x_value);
    case 4: return {x / (Dim("b") + 1), floored(x_value, extents[Dim("b")] + 1)};
    default: return {x / number, floored(x_value, number)};
  }
}

}  // namespace

TEST_CASE("an extent has the value that its arithmetic gives, and what is proved of it holds") {
  const Symbol a = symbols_in(Dim("a"))[0];
  for (int seed = 0; seed < 3000; ++seed) {
    Dice dice(seed);
    Extents extents;
    extents.set(a, dice.between(0, 40));
    extents.set(symbols_in(Dim("b"))[0], dice.between(0, 7));
    const auto [dim, value] = random_extent(dice, extents, dice.between(1, 5));
    INFO(dim);
    CHECK(extents[dim] == value);
    CHECK(extents[substitute(dim, a, extents[a])] == value);
    CHECK(is_equal(dim + 1 - dim, 1) == true);
    if (is_at_least(dim, 0) == true) CHECK(value >= 0);
    if (const auto form = as_linear(dim, a))
      CHECK(extents[form->slope] * extents[a] + extents[form->offset] == value);
  }
}

TEST_CASE("equal extents have one normal form") {
  const Dim h("h");
  const Dim n("n");
  CHECK(h + 1 - 1 == h);
  CHECK(rows * n + rows == rows * (n + 1));
  CHECK(h / 2 / 2 == h / 4);
  CHECK((2 * h + 3) / 2 == h + 1);
  CHECK(((h - 1) / 2 + 1 - 1) / 2 + 1 == (h + 3) / 4);
  CHECK(is_equal((h + 1) * (n + 1), h * n + h + n + 1) == true);
  CHECK(is_equal(h + 1, h) == false);
  CHECK(is_equal(h / 2 * 2, h) == std::nullopt);
  CHECK(text_of((h - 3) / 2 + 1) == "(h + 1) / 2 - 1");
  CHECK(text_of(rows * (n - 1) * 4) == "rows * (n - 1) * 4");
  CHECK_REFUSED(h / 0, "not positive");
  CHECK_REFUSED(h + INT64_MAX + 1, "overflows");
}

TEST_CASE("an extent that grows without end is refused") {
  const auto grow = [] {
    Dim dim("a");
    for (int i = 0; i < 100; ++i) dim = dim / 2 + dim / 3 + Dim("b");
  };
  CHECK_REFUSED(grow(), "at most 1000 terms");
}

}  // namespace tutti::test
