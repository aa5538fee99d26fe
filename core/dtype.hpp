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

// Calls `body(T{})` with the element type of `dtype`, which must be one that C++ computes with.
template <class Body>
constexpr decltype(auto) with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::boolean: return body(bool{});
    case DType::u8: return body(std::uint8_t{});
    case DType::i32: return body(std::int32_t{});
    case DType::i64: return body(std::int64_t{});
    case DType::f32: return body(float{});
    case DType::f64: return body(double{});
    case DType::bf16:
    case DType::f16: break;
  }
  unsupported_dtype(dtype);
}

// The same for code that only moves or converts elements, and so takes the halves too.
template <class Body>
constexpr decltype(auto) with_any_type(DType dtype, Body&& body) {
  if (dtype == DType::bf16) return body(BFloat16{});
  if (dtype == DType::f16) return body(Float16{});
  return with_type(dtype, body);
}

template <class T>
inline constexpr bool is_half_type = std::is_same_v<T, BFloat16> || std::is_same_v<T, Float16>;
// The type that holds an element while it is computed with.
template <class T>
using Widened = std::conditional_t<is_half_type<T>, float, T>;

// Chooses between two values, in code that serves only f32 and f64. Throws for any other dtype.
template <class T>
constexpr T f32_or_f64(DType dtype, T for_f32, T for_f64,
                       std::source_location where = std::source_location::current()) {
  if (dtype != DType::f32 && dtype != DType::f64) unsupported_dtype(dtype, where);
  return dtype == DType::f32 ? for_f32 : for_f64;
}

// Chooses among one value for each dtype. A new dtype adds a parameter, so every use must name it.
template <class T>
constexpr T by_dtype(DType dtype, T boolean, T u8, T i32, T i64, T f32, T f64, T bf16, T f16) {
  switch (dtype) {
    case DType::boolean: return boolean;
    case DType::u8: return u8;
    case DType::i32: return i32;
    case DType::i64: return i64;
    case DType::f32: return f32;
    case DType::f64: return f64;
    case DType::bf16: return bf16;
    case DType::f16: return f16;
  }
  unsupported_dtype(dtype);
}

constexpr std::size_t size_of(DType dtype) {
  return with_any_type(dtype, [](auto element) { return sizeof element; });
}
// NumPy's letter for the kind of a dtype: boolean, unsigned, signed integer or float.
constexpr char dtype_kind(DType dtype) {
  return by_dtype(dtype, 'b', 'u', 'i', 'i', 'f', 'f', 'f', 'f');
}
constexpr bool is_half(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }
constexpr DType widened(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }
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

// Halves are converted by way of f32.
template <class To, class From>
  requires(is_half_type<To> || is_half_type<From>) && (!std::is_same_v<From, Number>)
To convert(From value) {
  return To(convert<Widened<To>>(static_cast<Widened<From>>(value)));
}

template <class To>
constexpr To convert(Number number) {
  return number.is_integer ? convert<To>(number.integer) : convert<To>(number.real);
}

Number rounded(Number number, DType dtype);  // Converts as `cast` does.
// Returns `number` as `dtype` would hold it, or nothing if that loses more than a float's rounding.
std::optional<Number> represent(Number number, DType dtype);

// These read and write element `index` of an array of `dtype`. Writing converts as `cast` does.
Number load(DType dtype, const void* data, std::int64_t index);
void store(DType dtype, void* data, std::int64_t index, Number value);

std::ostream& operator<<(std::ostream& out, Number number);

}  // namespace tutti::detail
