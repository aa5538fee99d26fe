// Symbolic shapes. A Dim is a whole number times some symbols, such as `rows * 28`. A sum or a
// quotient is a symbol too, which stands for a Formula (formula.hpp). This header has the algebra
// that shape inference needs, and Extents, which gives the symbols their values for one call. Which
// ranks hold a value is not part of its Dims: see placement.hpp.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "core/shape.hpp"
#include "tutti/expr.hpp"

namespace tutti::detail {

using Dims = std::vector<Dim>;

// A symbol's number. The master sets the first few at each call, from how it splits the batch.
enum class Symbol : std::uint32_t {
  rows = 1,                  // The rows of one micro-batch.
  worker_rows,               // The rows of all of this worker's micro-batches.
  team_rows,                 // The rows of the whole batch.
  master_rows,               // The rows that rank 0 gets.
  worker_micro_batches,      // How many of this worker's micro-batches are not empty.
  team_micro_batches,        // The same over all workers.
  replicas,                  // Mesh::replicas.
  replica,                   // Which of them this is.
  first_of_user,             // From here on, `Dim("name")`, numbered as first seen.
  first_derived = 1U << 30,  // From here on, those that stand for a Formula.
  // From here on, ragged row counts: those that depend on data, and are known only during the call.
  first_ragged = 1U << 31,
};

// Ragged symbols come in families, one for each all_to_all, with a member for each of its outputs.
// A family goes by its first member, and has one entry in Extents.
inline constexpr std::uint32_t ragged_family_size = 1 << 16;
constexpr bool is_ragged(Symbol symbol) { return symbol >= Symbol::first_ragged; }
constexpr bool is_derived(Symbol symbol) {
  return symbol >= Symbol::first_derived && !is_ragged(symbol);
}
constexpr bool is_users(Symbol symbol) {
  return symbol >= Symbol::first_of_user && symbol < Symbol::first_derived;
}
constexpr int member_of(Symbol ragged) {
  return static_cast<int>(static_cast<std::uint32_t>(ragged) % ragged_family_size);
}
// Any symbol that is not ragged is its own family.
constexpr Symbol family_of(Symbol symbol) {
  return Symbol{static_cast<std::uint32_t>(symbol) - (is_ragged(symbol) ? member_of(symbol) : 0)};
}

Dim dim_of(Symbol symbol);
Dim make_dim(std::int64_t factor, std::vector<Symbol> symbols);  // Their product.
std::vector<Symbol> factors_in(Dim dim);  // In falling order. A symbol that is squared comes twice.
std::vector<Symbol> symbols_in(Dim dim);  // The same, but with a formula's symbols in its place.
Dim substitute(Dim dim, Symbol symbol, Dim replacement);  // Also within formulas.
std::int64_t factor_of(Dim dim);
std::optional<Symbol> ragged_symbol_in(Dim dim);

// Ops treat a ragged row count just as they treat `rows`, so these functions take either for rows.
//
// How often rows are a factor. An axis can be split over the ranks only if that is once. Rows
// within a formula, as in `rows - 1`, count as twice, so such an axis is always whole.
int rows_in(Dim dim);
bool has_rows_in_formula(Dim dim);
int rows_in(const Dims& dims);
int rows_axis(const Dims& dims);  // The first axis that has rows, or -1.
Dim without_rows(Dim dim);        // Its other factors: the extent for each row.
Dim replace_rows(Dim dim, Dim replacement);
Dims replace_rows(Dims dims, Dim replacement);

// Whether `shape` has as many axes as `dims`, and agrees with every Dim that is a plain number.
bool fits(const Dims& dims, const Shape& shape);

// These give an answer if it holds whatever the symbols are, and else nothing. Two multiples of the
// same symbols compare as if those were not zero.
std::optional<bool> is_equal(Dim a, Dim b);
std::optional<bool> is_at_least(Dim a, Dim b);
inline bool never_equal(Dim a, Dim b) { return !is_equal(a, b).value_or(true); }

// `dim` as slope * symbol + offset, if it is that and neither part depends on the symbol.
struct LinearForm {
  Dim slope, offset;
};
std::optional<LinearForm> as_linear(Dim dim, Symbol symbol);

Dim product(std::span<const Dim> dims);
std::optional<Dim> divide(Dim a, Dim b);  // Empty unless b divides a for all values of the symbols.
Dim gcd(Dim a, Dim b);
Dim lcm(Dim a, Dim b);

// The value of each symbol, for one rank in one call. A derived symbol that is not set is computed
// from its formula. Only the master knows the formulas, so it sets those that the ranks need.
class Extents {
 public:
  void clear() { bindings_.clear(); }
  std::size_t size() const { return bindings_.size(); }
  void set(Symbol symbol, std::int64_t value);
  std::optional<std::int64_t> find(Symbol symbol) const;

  std::int64_t operator[](Symbol symbol) const;
  std::int64_t operator[](Dim dim) const;  // Throws Error on overflow.
  Shape operator[](const Dims& dims) const;

  auto operator<=>(const Extents&) const = default;
  static auto fields(auto& s) { return std::tie(s.bindings_); }

 private:
  struct Binding {
    std::int64_t symbol, value;
    auto operator<=>(const Binding&) const = default;
  };
  std::vector<Binding> bindings_;  // Sorted by symbol.
};

}  // namespace tutti::detail
