// Extents that are not plain products, such as `steps + 1` or `height / 2`. Each is kept once, in a
// table, and goes by a derived Symbol. So a Dim stays a small product of symbols, and most of the
// compiler need not know of sums at all.
//
// Arithmetic on Dims brings a formula into a normal form, so that equal extents are mostly equal
// Dims. Where they are not, as with (a + 1) * (b + 1) and its expansion, `is_equal` still sees it.
//   common factors stay outside:  rows * n + rows   is  rows * (n + 1)
//   whole multiples come out:     (h - 3) / 2 + 1   is  (h + 1) / 2 - 1
//   quotients do not nest:        h / 2 / 2         is  h / 4
#pragma once

#include "compile/graph/dim.hpp"

namespace tutti::detail {

// The sum of `terms`, divided by `divisor` and rounded down.
struct Formula {
  bool is_sum() const { return divisor == 1; }

  Dims terms;  // None of their factors is a sum.
  Dim divisor = 1;
  std::vector<Symbol> symbols{};  // Those that it depends on, which are not derived.
  bool is_safe = true;            // It cannot be negative, or divide by zero.
  int size = 0;                   // Its terms, with those of the formulas within it.
};

// A derived symbol is odd if its formula depends on `rows`.
constexpr bool hides_rows(Symbol symbol) {
  return is_derived(symbol) && static_cast<std::uint32_t>(symbol) % 2 == 1;
}

const Formula& formula_of(Symbol derived);
std::string formula_text(Symbol derived);

}  // namespace tutti::detail
