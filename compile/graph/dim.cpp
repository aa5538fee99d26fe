#include "compile/graph/dim.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ostream>

#include "core/access.hpp"
#include "core/message.hpp"
#include "core/process.hpp"

namespace tutti {

using namespace detail;

namespace {

// A Dim keeps its names in falling order, then zeros, so equal products are equal objects.
constexpr Dim of_name(Symbol name) {
  Dim dim = 1;
  Access::names(dim)[0] = static_cast<std::uint32_t>(name);
  return dim;
}

Dim from_parts(std::int64_t factor, std::vector<Symbol> names) {
  Dim dim = factor;
  auto& slots = Access::names(dim);
  if (factor == 0) return dim;
  if (names.size() > slots.size()) fail("an extent may multiply at most ", slots.size(), " names");
  std::ranges::sort(names, std::greater());
  std::ranges::transform(names, slots.begin(),
                         [](Symbol n) { return static_cast<std::uint32_t>(n); });
  return dim;
}

std::vector<std::string>& spellings() {
  static auto* const table = new std::vector<std::string>{"",
                                                          "rows",
                                                          "worker rows",
                                                          "team rows",
                                                          "master rows",
                                                          "worker micro-batches",
                                                          "team micro-batches",
                                                          "replicas",
                                                          "part"};
  return *table;
}

}  // namespace

constinit const Dim rows = of_name(Symbol::rows);

Dim::Dim(std::string_view name) : factor_(1) {
  if (name.empty()) fail("a Dim's name may not be empty");
  const std::scoped_lock lock(tables_mutex());
  auto& table = spellings();
  const auto found = std::ranges::find(table, name);
  names_[0] = static_cast<std::uint32_t>(found - table.begin());
  if (found == table.end()) table.emplace_back(name);
}

std::optional<std::int64_t> Dim::fixed() const {
  return names_[0] == 0 ? std::optional(factor_) : std::nullopt;
}

Dim operator*(Dim a, Dim b) {
  std::int64_t factor = 0;
  if (__builtin_mul_overflow(a.factor_, b.factor_, &factor)) {
    fail("the extent ", a, " * ", b, " is too large: it overflows");
  }
  std::vector<Symbol> names = symbols_in(a);
  for (const Symbol name : symbols_in(b)) names.push_back(name);
  return from_parts(factor, std::move(names));
}

std::ostream& operator<<(std::ostream& out, const Dim& dim) {
  if (dim.fixed()) return out << *dim.fixed();
  std::string text;
  const std::vector<Symbol> names = symbols_in(dim);
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    if (*name >= Symbol::first_of_places) {
      text.insert(text.starts_with("rows") ? 4 : 0, cat(" at place ", index_of(*name)));
      continue;
    }
    const std::scoped_lock lock(tables_mutex());
    const auto index = static_cast<std::size_t>(*name);
    // A worker does not know the names that the master made after the fork.
    text += (text.empty() ? "" : " * ") + (index < spellings().size() ? spellings()[index] : "?");
  }
  return out << text << (factor_of(dim) == 1 ? "" : cat(" * ", factor_of(dim)));
}

namespace detail {

Dim named(Symbol name) { return of_name(name); }

std::vector<Symbol> symbols_in(Dim dim) {
  std::vector<Symbol> names;
  for (const std::uint32_t name : Access::names(dim)) {
    if (name != 0) names.push_back(static_cast<Symbol>(name));
  }
  return names;
}

std::int64_t factor_of(Dim dim) { return Access::factor(dim); }

std::optional<Symbol> place_in(Dim dim) {
  const Symbol largest{Access::names(dim)[0]};
  return largest >= Symbol::first_of_places ? std::optional(largest) : std::nullopt;
}

std::optional<Symbol> place_in(const Dims& dims) {
  const auto found = std::ranges::find_if(dims, [](Dim dim) { return place_in(dim).has_value(); });
  return found == dims.end() ? std::nullopt : place_in(*found);
}

bool is_part(const Dims& dims) {
  return dims.size() == 1 && Symbol{Access::names(dims[0])[0]} == Symbol::replica;
}

int rows_in(Dim dim) {
  return static_cast<int>(
      std::ranges::count(Access::names(dim), static_cast<std::uint32_t>(Symbol::rows)));
}

int rows_in(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), 0, [](int n, Dim d) { return n + rows_in(d); });
}

int rows_axis(const Dims& dims) {
  const auto found = std::ranges::find_if(dims, [](Dim dim) { return rows_in(dim) > 0; });
  return found == dims.end() ? -1 : static_cast<int>(found - dims.begin());
}

Dim replace_rows(Dim dim, Dim replacement) {
  for (int left = rows_in(dim); left > 0; --left) dim = *divide(dim, rows) * replacement;
  return dim;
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
  std::vector<Symbol> names = symbols_in(a);
  for (const Symbol name : symbols_in(b)) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) return std::nullopt;
    names.erase(found);
  }
  return from_parts(factor_of(a) / factor_of(b), std::move(names));
}

Dim gcd(Dim a, Dim b) {
  std::vector<Symbol> common;
  std::ranges::set_intersection(symbols_in(a), symbols_in(b), std::back_inserter(common),
                                std::greater());
  return from_parts(std::gcd(factor_of(a), factor_of(b)), std::move(common));
}

Dim lcm(Dim a, Dim b) { return a * divide(b, gcd(a, b)).value_or(0); }

void Extents::set(Symbol name, std::int64_t value) {
  const auto key = static_cast<std::int64_t>(name);
  const auto found = std::ranges::find(bindings_, key, &Binding::name);
  (found != bindings_.end() ? *found : bindings_.emplace_back()) = {key, value};
}

std::optional<std::int64_t> Extents::find(Symbol name) const {
  const auto found = std::ranges::find(bindings_, static_cast<std::int64_t>(name), &Binding::name);
  return found != bindings_.end() ? std::optional(found->value) : std::nullopt;
}

std::int64_t Extents::operator[](Symbol name) const {
  const auto value = find(name);
  ensure(value.has_value());
  return *value;
}

std::int64_t Extents::operator[](Dim dim) const {
  std::int64_t value = factor_of(dim);
  for (const std::uint32_t number : Access::names(dim)) {
    const Symbol name{number};
    if (number == 0) break;
    if (name == Symbol::replica) return part_of(value).count;
    if (name == Symbol::rows && place_in(dim)) continue;
    if (__builtin_mul_overflow(
            value, (*this)[name < Symbol::first_of_places ? name : route_of(name)], &value)) {
      fail("the extent ", dim, " is too large: it overflows");
    }
  }
  return value;
}

Share Extents::part_of(std::int64_t elements) const {
  constexpr auto line = static_cast<std::int64_t>(alignment);  // Whole cache lines, for any dtype.
  const Share lines =
      share_of((elements + line - 1) / line, (*this)[Symbol::replicas], (*this)[Symbol::replica]);
  const std::int64_t first = std::min(lines.first * line, elements);
  return {first, std::min(lines.count * line, elements - first)};
}

Shape Extents::operator[](const Dims& dims) const {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), [&](Dim dim) { return (*this)[dim]; });
  return shape;
}

}  // namespace detail
}  // namespace tutti
