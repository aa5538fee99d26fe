// What each dtype is, and arithmetic on single elements that is defined for every input.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

#include "tutti/array.hpp"

namespace tutti::detail {

// Calls `body(T{})` with the element type of `dtype`.
template <class Body>
constexpr decltype(auto) with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::boolean: return body(bool{});
    case DType::u8: return body(std::uint8_t{});
    case DType::i32: return body(std::int32_t{});
    case DType::i64: return body(std::int64_t{});
    case DType::f32: return body(float{});
    case DType::f64: break;
  }
  return body(double{});
}

constexpr std::size_t size_of(DType dtype) {
  return with_type(dtype, [](auto element) { return sizeof element; });
}
constexpr bool is_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }

// The conversion of `cast`: floats truncate and saturate, NaN gives 0, and integers wrap.
template <class To, class From>
constexpr To convert(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<From> && Limits::is_integer && Limits::digits > 1) {
    if (__builtin_isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class To>
constexpr To convert(Number number) {
  return number.is_integer ? convert<To>(number.integer) : convert<To>(number.real);
}

// `number` as `dtype` would hold it, or nothing if that loses more than rounding.
std::optional<Number> represent(Number number, DType dtype);

// Element `index` of an array of `dtype`.
Number load(DType dtype, const void* data, std::int64_t index);
void store(DType dtype, void* data, std::int64_t index, Number value);

std::ostream& operator<<(std::ostream& out, Number number);

}  // namespace tutti::detail
