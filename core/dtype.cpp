#include "core/dtype.hpp"

#include <cmath>
#include <ostream>

#include "core/message.hpp"

namespace tutti {

std::ostream& operator<<(std::ostream& out, DType dtype) {
  switch (dtype) {
    case DType::boolean: return out << "bool";
    case DType::u8: return out << "u8";
    case DType::i32: return out << "i32";
    case DType::i64: return out << "i64";
    case DType::f32: return out << "f32";
    case DType::f64: return out << "f64";
    case DType::bf16: return out << "bf16";
    case DType::f16: return out << "f16";
  }
  return out << "no dtype";
}

namespace detail {

void unsupported_dtype(DType dtype, std::source_location where) {
  fail("dtype ", static_cast<int>(dtype), " (", dtype, ") is not supported at ", where.file_name(),
       ':', where.line());
}

Number rounded(Number number, DType dtype) {
  return with_any_type(dtype, [&]<class T>(T) { return Number(Widened<T>(convert<T>(number))); });
}

std::optional<Number> represent(Number number, DType dtype) {
  const Number held = rounded(number, dtype);
  if (is_float(dtype)) {
    if (std::isinf(held.real) && !std::isinf(number.real)) return std::nullopt;
    return held;
  }
  const bool exact = number.is_integer ? held.integer == number.integer
                                       : held.real == number.real && number.real < 0x1p63;
  return exact ? std::optional(held) : std::nullopt;
}

Number load(DType dtype, const void* data, std::int64_t index) {
  return with_any_type(
      dtype, [&]<class T>(T) { return Number(Widened<T>(static_cast<const T*>(data)[index])); });
}

void store(DType dtype, void* data, std::int64_t index, Number value) {
  with_any_type(dtype, [&]<class T>(T) { static_cast<T*>(data)[index] = convert<T>(value); });
}

std::ostream& operator<<(std::ostream& out, Number number) {
  if (number.is_integer) return out << number.integer;
  return __builtin_isnan(number.real) ? out << "nan" : out << number.real;  // Never "-nan".
}

}  // namespace detail
}  // namespace tutti
