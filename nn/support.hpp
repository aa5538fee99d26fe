// What layers and optimizers share: errors and ops that cite the user's line, not ours.
#pragma once

#include <source_location>

#include "core/message.hpp"
#include "tutti/expr.hpp"

namespace tutti::nn {

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  detail::fail(parts...);
}

// The user's line. `line(x)` is an operand that makes an op cite it.
struct Line {
  Arg operator()(const Expr& value) const { return {value, where}; }
  Operand operator()(double number) const { return {number, where}; }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    const std::string_view path = where.file_name();
    nn::refuse(path.substr(path.rfind('/') + 1), ':', where.line(), ": ", parts...);
  }

  std::source_location where;
};

inline bool is_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }
inline Type type_of(const Expr& value) { return {value.dtype(), value.dims()}; }
inline Type type_of(DType dtype, const Shape& shape) {
  return {dtype, {shape.begin(), shape.end()}};
}

}  // namespace tutti::nn
