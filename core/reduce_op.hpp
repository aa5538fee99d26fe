// The four reduction operators. Reductions on a device and collectives between ranks share these
// definitions, so that they agree on overflow and on NaN.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/dtype.hpp"

namespace tutti::detail {

enum class ReduceOp : std::uint8_t { sum, prod, max, min };

// The type in which to do arithmetic on T. For an integer it is unsigned and at least as wide as
// int, so that overflow wraps instead of being undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, std::uint64_t, unsigned>>;

// Reduces two values to one. Integers wrap, and NaN propagates through max and min.
template <ReduceOp op, class T>
[[gnu::always_inline]] constexpr T reduce_pair(T a, T b) {
  static_assert(std::is_arithmetic_v<T>);
  using W = Wrapping<T>;
  if constexpr (op == ReduceOp::sum) return static_cast<T>(static_cast<W>(a) + static_cast<W>(b));
  if constexpr (op == ReduceOp::prod && std::is_same_v<T, bool>) {
    return a && b;
  } else if constexpr (op == ReduceOp::prod) {
    return static_cast<T>(static_cast<W>(a) * static_cast<W>(b));
  }
  // NOLINTBEGIN(misc-redundant-expression): a != a finds NaN, and T may be an integer.
  if constexpr (op == ReduceOp::max) return ((a > b) | (a != a)) ? a : b;
  if constexpr (op == ReduceOp::min) return ((a < b) | (a != a)) ? a : b;
  // NOLINTEND(misc-redundant-expression)
}

// The value that leaves any other unchanged, which is the reduction of no values.
template <class T>
constexpr T identity(ReduceOp op) {
  using Limits = std::numeric_limits<T>;
  if (op == ReduceOp::sum || op == ReduceOp::prod) return static_cast<T>(op == ReduceOp::prod);
  if constexpr (Limits::has_infinity) {
    return op == ReduceOp::max ? -Limits::infinity() : Limits::infinity();
  }
  return op == ReduceOp::max ? Limits::min() : Limits::max();
}

inline Number identity(ReduceOp op, DType dtype) {
  return with_type(widened(dtype), [&]<class T>(T) { return Number(identity<T>(op)); });
}

// Calls `body(std::integral_constant<ReduceOp, op>{})`.
template <class Body>
constexpr decltype(auto) with_reduce_op(ReduceOp op, Body&& body) {
  switch (op) {
    case ReduceOp::sum: return body(std::integral_constant<ReduceOp, ReduceOp::sum>{});
    case ReduceOp::prod: return body(std::integral_constant<ReduceOp, ReduceOp::prod>{});
    case ReduceOp::max: return body(std::integral_constant<ReduceOp, ReduceOp::max>{});
    case ReduceOp::min: break;
  }
  return body(std::integral_constant<ReduceOp, ReduceOp::min>{});
}

constexpr const char* name_of(ReduceOp op) {
  constexpr const char* names[] = {"sum", "prod", "max", "min"};
  return names[static_cast<int>(op)];
}

}  // namespace tutti::detail
