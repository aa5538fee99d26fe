// The four ways to fold many values into one, shared by reductions and collectives.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/dtype.hpp"

namespace tutti::detail {

enum class Fold : std::uint8_t { sum, prod, max, min };

// The type in which arithmetic on T wraps and never overflows.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, std::uint64_t, unsigned>>;

// Integers wrap, and NaN propagates through max and min.
template <Fold op, class T>
[[gnu::always_inline]] constexpr T fold(T a, T b) {
  using W = Wrapping<T>;
  if constexpr (op == Fold::sum) return static_cast<T>(static_cast<W>(a) + static_cast<W>(b));
  if constexpr (op == Fold::prod && std::is_same_v<T, bool>) {
    return a && b;
  } else if constexpr (op == Fold::prod) {
    return static_cast<T>(static_cast<W>(a) * static_cast<W>(b));
  }
  // NOLINTBEGIN(misc-redundant-expression): a != a finds NaN, and T may be an integer.
  if constexpr (op == Fold::max) return ((a > b) | (a != a)) ? a : b;
  if constexpr (op == Fold::min) return ((a < b) | (a != a)) ? a : b;
  // NOLINTEND(misc-redundant-expression)
}

template <class T>
constexpr T identity(Fold op) {
  using Limits = std::numeric_limits<T>;
  if (op == Fold::sum || op == Fold::prod) return static_cast<T>(op == Fold::prod);
  if constexpr (Limits::has_infinity) {
    return op == Fold::max ? -Limits::infinity() : Limits::infinity();
  }
  return op == Fold::max ? Limits::min() : Limits::max();
}

inline Number identity(Fold op, DType dtype) {
  return with_type(dtype, [&]<class T>(T) { return Number(identity<T>(op)); });
}

// Calls `body(std::integral_constant<Fold, op>{})`.
template <class Body>
constexpr decltype(auto) with_fold(Fold op, Body&& body) {
  switch (op) {
    case Fold::sum: return body(std::integral_constant<Fold, Fold::sum>{});
    case Fold::prod: return body(std::integral_constant<Fold, Fold::prod>{});
    case Fold::max: return body(std::integral_constant<Fold, Fold::max>{});
    case Fold::min: break;
  }
  return body(std::integral_constant<Fold, Fold::min>{});
}

constexpr const char* name_of(Fold op) {
  constexpr const char* names[] = {"sum", "prod", "max", "min"};
  return names[static_cast<int>(op)];
}

}  // namespace tutti::detail
