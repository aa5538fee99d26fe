#include "compile/graph/dim.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ostream>
#include <unordered_map>

#include "compile/graph/formula.hpp"
#include "core/access.hpp"
#include "core/message.hpp"
#include "core/process.hpp"

namespace tutti {

using namespace detail;

namespace {

constexpr Dim lone_symbol(Symbol symbol) {
  Dim dim = 1;
  Access::names(dim)[0] = static_cast<std::uint32_t>(symbol);
  return dim;
}

bool counts_rows(Symbol symbol) { return symbol == Symbol::rows || is_ragged(symbol); }

// Guarded by tables_mutex().
struct SymbolTable {
  std::vector<std::string> spellings{"",
                                     "rows",
                                     "worker rows",
                                     "team rows",
                                     "master rows",
                                     "worker micro-batches",
                                     "team micro-batches",
                                     "replicas",
                                     "replica"};
  // Of the built-in symbols only `rows` is here, so that no name of the user's can mean another.
  std::unordered_map<std::string, std::uint32_t> numbers{{"rows", 1}};
};

SymbolTable& symbol_table() {
  static auto* const table = new SymbolTable;
  return *table;
}

std::string spelling_of(Symbol symbol) {
  if (is_derived(symbol)) return formula_text(symbol);
  if (is_ragged(symbol)) return cat("rows at place ", member_of(symbol));
  const std::scoped_lock lock(tables_mutex());
  const auto index = static_cast<std::size_t>(symbol);
  // A worker does not know the names that the master made after the fork.
  return index < symbol_table().spellings.size() ? symbol_table().spellings[index] : "?";
}

}  // namespace

constinit const Dim rows = lone_symbol(Symbol::rows);

Dim::Dim(std::string_view name) : factor_(1) {
  if (name.empty()) fail("a Dim's name may not be empty");
  const std::scoped_lock lock(tables_mutex());
  auto& [spellings, numbers] = symbol_table();
  const auto [entry, is_new] = numbers.emplace(name, spellings.size());
  if (is_new) spellings.emplace_back(name);
  names_[0] = entry->second;
}

std::optional<std::int64_t> Dim::fixed() const {
  return names_[0] == 0 ? std::optional(factor_) : std::nullopt;
}

Dim operator*(Dim a, Dim b) {
  std::int64_t factor = 0;
  if (__builtin_mul_overflow(a.factor_, b.factor_, &factor) || factor == INT64_MIN) {
    fail("the extent ", a, " * ", b, " is too large: it overflows");
  }
  std::vector<Symbol> symbols = factors_in(a);
  for (const Symbol symbol : factors_in(b)) symbols.push_back(symbol);
  return make_dim(factor, std::move(symbols));
}

std::ostream& operator<<(std::ostream& out, const Dim& dim) {
  if (dim.fixed()) return out << *dim.fixed();
  std::vector<Symbol> symbols = factors_in(dim);
  std::ranges::sort(symbols, {}, [](Symbol s) { return std::pair(!counts_rows(s), s); });
  std::string text;
  for (const Symbol symbol : symbols) {
    const bool enclosed = is_derived(symbol) && dim != dim_of(symbol);
    text += cat(text.empty() ? "" : " * ", enclosed ? "(" : "", spelling_of(symbol),
                enclosed ? ")" : "");
  }
  return out << text << (factor_of(dim) == 1 ? "" : cat(" * ", factor_of(dim)));
}

namespace detail {

Dim dim_of(Symbol symbol) { return lone_symbol(symbol); }

// A Dim keeps its symbols in falling order, followed by zeros, so that equal products are equal
// objects.
Dim make_dim(std::int64_t factor, std::vector<Symbol> symbols) {
  Dim dim = factor;
  auto& slots = Access::names(dim);
  if (factor == 0) return dim;
  if (symbols.size() > slots.size())
    fail("an extent may multiply at most ", slots.size(), " names");
  std::ranges::sort(symbols, std::greater());
  std::ranges::transform(symbols, slots.begin(),
                         [](Symbol symbol) { return static_cast<std::uint32_t>(symbol); });
  return dim;
}

std::vector<Symbol> factors_in(Dim dim) {
  std::vector<Symbol> symbols;
  for (const std::uint32_t number : Access::names(dim)) {
    if (number != 0) symbols.push_back(Symbol{number});
  }
  return symbols;
}

std::vector<Symbol> symbols_in(Dim dim) {
  std::vector<Symbol> symbols;
  for (const Symbol factor : factors_in(dim)) {
    if (is_derived(factor)) {
      std::ranges::copy(formula_of(factor).symbols, std::back_inserter(symbols));
    } else {
      symbols.push_back(factor);
    }
  }
  return symbols;
}

std::int64_t factor_of(Dim dim) { return Access::factor(dim); }

std::optional<Symbol> ragged_symbol_in(Dim dim) {
  const Symbol largest{Access::names(dim)[0]};
  return is_ragged(largest) ? std::optional(largest) : std::nullopt;
}

int rows_in(Dim dim) {
  int count = 0;
  for (const std::uint32_t number : Access::names(dim))
    count += counts_rows(Symbol{number}) ? 1 : hides_rows(Symbol{number}) ? 2 : 0;
  return count;
}

bool has_rows_in_formula(Dim dim) {
  return std::ranges::any_of(Access::names(dim),
                             [](std::uint32_t number) { return hides_rows(Symbol{number}); });
}

int rows_in(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), 0, [](int n, Dim d) { return n + rows_in(d); });
}

int rows_axis(const Dims& dims) {
  const auto found = std::ranges::find_if(dims, [](Dim dim) { return rows_in(dim) > 0; });
  return found == dims.end() ? -1 : static_cast<int>(found - dims.begin());
}

Dim without_rows(Dim dim) {
  std::vector<Symbol> symbols = factors_in(dim);
  std::erase_if(symbols, [](Symbol symbol) { return counts_rows(symbol) || hides_rows(symbol); });
  return make_dim(factor_of(dim), std::move(symbols));
}

Dim replace_rows(Dim dim, Dim replacement) {
  return substitute(dim, ragged_symbol_in(dim).value_or(Symbol::rows), replacement);
}

Dims replace_rows(Dims dims, Dim replacement) {
  for (Dim& dim : dims) dim = replace_rows(dim, replacement);
  return dims;
}

bool fits(const Dims& dims, const Shape& shape) {
  return std::ranges::equal(dims, shape, [](Dim dim, std::int64_t extent) {
    return dim.fixed().value_or(extent) == extent;
  });
}

Dim product(std::span<const Dim> dims) {
  return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies());
}

std::optional<Dim> divide(Dim a, Dim b) {
  if (factor_of(b) == 0 || factor_of(a) % factor_of(b) != 0) return std::nullopt;
  if (factor_of(a) == 0) return a;
  std::vector<Symbol> symbols = factors_in(a);
  for (const Symbol symbol : factors_in(b)) {
    const auto found = std::ranges::find(symbols, symbol);
    if (found == symbols.end()) return std::nullopt;
    symbols.erase(found);
  }
  return make_dim(factor_of(a) / factor_of(b), std::move(symbols));
}

Dim gcd(Dim a, Dim b) {
  if (std::min(factor_of(a), factor_of(b)) == INT64_MIN)
    fail("an extent is too large: it overflows");
  std::vector<Symbol> common;
  std::ranges::set_intersection(factors_in(a), factors_in(b), std::back_inserter(common),
                                std::greater());
  return make_dim(std::gcd(factor_of(a), factor_of(b)), std::move(common));
}

Dim lcm(Dim a, Dim b) { return a * divide(b, gcd(a, b)).value_or(0); }

void Extents::set(Symbol symbol, std::int64_t value) {
  const auto key = static_cast<std::int64_t>(family_of(symbol));
  auto at = std::ranges::lower_bound(bindings_, key, {}, &Binding::symbol);
  if (at == bindings_.end() || at->symbol != key) at = bindings_.insert(at, {key, value});
  at->value = value;
}

std::optional<std::int64_t> Extents::find(Symbol symbol) const {
  const auto key = static_cast<std::int64_t>(family_of(symbol));
  const auto at = std::ranges::lower_bound(bindings_, key, {}, &Binding::symbol);
  return at != bindings_.end() && at->symbol == key ? std::optional(at->value) : std::nullopt;
}

std::int64_t Extents::operator[](Symbol symbol) const {
  if (const auto value = find(symbol)) return *value;
  ensure(is_derived(symbol));
  const Formula& formula = formula_of(symbol);
  std::int64_t sum = 0;
  for (const Dim term : formula.terms) {
    if (__builtin_add_overflow(sum, (*this)[term], &sum))
      fail("the extent ", dim_of(symbol), " is too large: it overflows");
  }
  const std::int64_t divisor = (*this)[formula.divisor];
  if (divisor <= 0) fail("the extent `", dim_of(symbol), "` divides by ", divisor, " in this call");
  return sum / divisor - (sum % divisor < 0 ? 1 : 0);
}

std::int64_t Extents::operator[](Dim dim) const {
  std::int64_t value = factor_of(dim);
  for (const std::uint32_t number : Access::names(dim)) {
    if (number == 0) break;
    if (__builtin_mul_overflow(value, (*this)[Symbol{number}], &value))
      fail("the extent ", dim, " is too large: it overflows");
  }
  return value;
}

Shape Extents::operator[](const Dims& dims) const {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), [&](Dim dim) { return (*this)[dim]; });
  return shape;
}

}  // namespace detail
}  // namespace tutti
