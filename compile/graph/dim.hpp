// Algebra on symbolic extents, and their values at a call.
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

// Names are numbered as they are first seen. The call itself binds these first few.
enum class Symbol : std::uint32_t {
  rows = 1,  // of one micro-batch
  worker_rows,
  team_rows,
  master_rows,
  worker_micro_batches,  // that have rows
  team_micro_batches,
  replicas,
  replica,  // `part * n` is this rank's share of n elements. The name's own value is the rank.
  first_of_user,
  first_of_places = 1U << 31,
};

// The rows that an all_to_all sends to one of its places have the extent `rows * place`. So all
// that is known of `rows` holds for them too, and yet they fit no others. That product has the
// value of the route's name: the most rows that a place can get, or else those that it has at
// present.
inline constexpr int most_places = 1 << 16;
// It keeps 15 bits of the serial. Should two in one function coincide, route_rows refuses them.
constexpr Symbol route_name(std::uint32_t serial) { return Symbol{1U << 31 | serial << 16}; }
constexpr Symbol place_name(Symbol route, int place) {
  return Symbol{static_cast<std::uint32_t>(route) + place};
}
constexpr int index_of(Symbol place) {
  return static_cast<int>(static_cast<std::uint32_t>(place) % most_places);
}
constexpr Symbol route_of(Symbol place) { return place_name(place, -index_of(place)); }
std::optional<Symbol> place_in(Dim dim);
std::optional<Symbol> place_in(const Dims& dims);

bool is_part(const Dims& dims);

Dim named(Symbol name);
std::vector<Symbol> symbols_in(Dim dim);  // A name that is squared comes twice.
std::int64_t factor_of(Dim dim);

int rows_in(Dim dim);  // How often `rows` is a factor.
int rows_in(const Dims& dims);
int rows_axis(const Dims& dims);  // The first that has `rows`, or -1.
Dim replace_rows(Dim dim, Dim replacement);
Dims replace_rows(Dims dims, Dim replacement);

// Whether the shape has these axes, with the extents of those that are fixed.
bool fits(const Dims& dims, const Shape& shape);

Dim product(std::span<const Dim> dims);
std::optional<Dim> divide(Dim a, Dim b);  // Nothing unless b divides a, whatever the names are.
Dim gcd(Dim a, Dim b);
Dim lcm(Dim a, Dim b);

// The value of each name, for one rank in one call.
class Extents {
 public:
  void clear() { bindings_.clear(); }
  void set(Symbol name, std::int64_t value);
  std::optional<std::int64_t> find(Symbol name) const;

  std::int64_t operator[](Symbol name) const;
  std::int64_t operator[](Dim dim) const;  // Throws Error on overflow.
  Shape operator[](const Dims& dims) const;
  Share part_of(std::int64_t elements) const;  // See Name::part.

  auto operator<=>(const Extents&) const = default;
  static auto fields(auto& s) { return std::tie(s.bindings_); }

 private:
  struct Binding {
    std::int64_t name, value;
    auto operator<=>(const Binding&) const = default;
  };
  std::vector<Binding> bindings_;
};

}  // namespace tutti::detail
