#include "core/dtype.hpp"

#include <array>
#include <cmath>
#include <ostream>

namespace tutti {

std::ostream& operator<<(std::ostream& out, DType dtype) {
  constexpr std::array names{"bool", "u8", "i32", "i64", "f32", "f64"};
  const auto index = static_cast<std::size_t>(dtype);
  return out << (index < names.size() ? names[index] : "no dtype");
}

namespace detail {

std::optional<Number> represent(Number number, DType dtype) {
  const Number held =
      with_type(dtype, [&](auto element) { return Number(convert<decltype(element)>(number)); });
  if (is_float(dtype)) {
    if (std::isinf(held.real) && !std::isinf(number.real)) return std::nullopt;
    return held;
  }
  const bool exact = number.is_integer ? held.integer == number.integer
                                       : held.real == number.real && number.real < 0x1p63;
  return exact ? std::optional(held) : std::nullopt;
}

Number load(DType dtype, const void* data, std::int64_t index) {
  return with_type(dtype, [&]<class T>(T) { return Number(static_cast<const T*>(data)[index]); });
}

void store(DType dtype, void* data, std::int64_t index, Number value) {
  with_type(dtype, [&]<class T>(T) { static_cast<T*>(data)[index] = convert<T>(value); });
}

std::ostream& operator<<(std::ostream& out, Number number) {
  if (number.is_integer) return out << number.integer;
  return __builtin_isnan(number.real) ? out << "nan" : out << number.real;  // Never "-nan".
}

}  // namespace detail
}  // namespace tutti
