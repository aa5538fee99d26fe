// Dispatch on a dtype, and conversions of single elements that are defined for every input.
//
// Dispatch is checked, so that a new dtype cannot fall into the branch of another. Code that
// differs by dtype uses the functions here, or ends its own branches with `unsupported_dtype`. The
// switches here have no default, so the compiler warns if one lacks a dtype.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <source_location>
#include <type_traits>

#include "tutti/array.hpp"

namespace tutti::detail {

// Throws Error, naming the dtype and the code that has no case for it.
[[noreturn]] void unsupported_dtype(DType dtype,
                                    std::source_location where = std::source_location::current());

// Calls `body(T{})` with the element type of `dtype`.
template <class Body>
constexpr decltype(auto) with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::boolean: return body(bool{});
    case DType::u8: return body(std::uint8_t{});
    case DType::i32: return body(std::int32_t{});
    case DType::i64: return body(std::int64_t{});
    case DType::f32: return body(float{});
    case DType::f64: return body(double{});
  }
  unsupported_dtype(dtype);
}

// Chooses between two values, in code that serves only f32 and f64. Throws for any other dtype.
template <class T>
constexpr T f32_or_f64(DType dtype, T for_f32, T for_f64,
                       std::source_location where = std::source_location::current()) {
  if (dtype != DType::f32 && dtype != DType::f64) unsupported_dtype(dtype, where);
  return dtype == DType::f32 ? for_f32 : for_f64;
}

// Chooses among one value for each dtype. A new dtype adds a parameter, so every use must name it.
template <class T>
constexpr T by_dtype(DType dtype, T boolean, T u8, T i32, T i64, T f32, T f64) {
  switch (dtype) {
    case DType::boolean: return boolean;
    case DType::u8: return u8;
    case DType::i32: return i32;
    case DType::i64: return i64;
    case DType::f32: return f32;
    case DType::f64: return f64;
  }
  unsupported_dtype(dtype);
}

constexpr std::size_t size_of(DType dtype) {
  return with_type(dtype, [](auto element) { return sizeof element; });
}
// NumPy's letter for the kind of a dtype: boolean, unsigned, signed integer or float.
constexpr char dtype_kind(DType dtype) { return by_dtype(dtype, 'b', 'u', 'i', 'i', 'f', 'f'); }
constexpr bool is_float(DType dtype) { return dtype_kind(dtype) == 'f'; }
constexpr bool is_integer(DType dtype) {
  return dtype_kind(dtype) == 'u' || dtype_kind(dtype) == 'i';
}

// The conversion of `cast`: floats truncate and saturate, NaN gives 0, and integers wrap.
template <class To, class From>
constexpr To convert(From value) {
  static_assert(std::is_arithmetic_v<To> && std::is_arithmetic_v<From>);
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

// Returns `number` as `dtype` would hold it, or nothing if that loses more than a float's rounding.
std::optional<Number> represent(Number number, DType dtype);

// These read and write element `index` of an array of `dtype`. Writing converts as `cast` does.
Number load(DType dtype, const void* data, std::int64_t index);
void store(DType dtype, void* data, std::int64_t index, Number value);

std::ostream& operator<<(std::ostream& out, Number number);

}  // namespace tutti::detail
