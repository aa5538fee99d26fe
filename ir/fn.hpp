// The functions that an elementwise program (work::Elementwise) can apply, and a table of their
// arities and dtypes. Every device implements each function for the dtypes that its entry accepts.
#pragma once

#include <array>
#include <cstdint>

#include "core/dtype.hpp"

namespace tutti::detail {

// Integer arithmetic wraps. Floats follow IEEE 754 and C's <math.h>, NaN and infinities included.
enum class Fn : std::uint8_t {
  cast,  // as detail::convert
  neg,
  abs,
  sign,  // -1, 0 or 1; NaN for NaN
  relu,  // NaN for NaN
  floor,
  flush_subnormal,  // 0 for a subnormal number, else the number itself
  sqrt,
  exp,
  log,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  cbrt,
  log2,
  log10,
  erfc,
  lgamma,
  logical_not,
  add,
  sub,
  mul,
  div,
  atan2,
  hypot,
  fmod,
  floor_divide,  // rounds down; a zero divisor gives 0, and the lowest value over -1 wraps
  remainder,     // has the divisor's sign; a zero divisor gives 0
  pow,           // for integers, a negative exponent gives 0 unless the base is 1 or -1
  maximum,       // NaN if either is; `or` for bool
  minimum,       // NaN if either is; `and` for bool
  less,
  less_equal,
  equal,
  not_equal,
  where,  // (bool test, yes, no)
};

// A set of dtypes. `numbers` are the floats and the integers.
enum class Accepts : std::uint8_t { any, numbers, floats, integers, booleans };

struct FnInfo {
  const char* name;
  int arity;
  Accepts accepts;  // The operands all have one dtype, except for the test of `where`.
  bool gives_bool = false;
};

// In the order of Fn.
inline constexpr std::array<FnInfo, static_cast<std::size_t>(Fn::where) + 1> fn_table{{
    {"cast", 1, Accepts::any},
    {"neg", 1, Accepts::numbers},
    {"abs", 1, Accepts::numbers},
    {"sign", 1, Accepts::numbers},
    {"relu", 1, Accepts::numbers},
    {"floor", 1, Accepts::floats},
    {"flush_subnormal", 1, Accepts::floats},
    {"sqrt", 1, Accepts::floats},
    {"exp", 1, Accepts::floats},
    {"log", 1, Accepts::floats},
    {"log1p", 1, Accepts::floats},
    {"sin", 1, Accepts::floats},
    {"cos", 1, Accepts::floats},
    {"tanh", 1, Accepts::floats},
    {"erf", 1, Accepts::floats},
    {"sigmoid", 1, Accepts::floats},
    {"cbrt", 1, Accepts::floats},
    {"log2", 1, Accepts::floats},
    {"log10", 1, Accepts::floats},
    {"erfc", 1, Accepts::floats},
    {"lgamma", 1, Accepts::floats},
    {"logical_not", 1, Accepts::booleans},
    {"add", 2, Accepts::numbers},
    {"sub", 2, Accepts::numbers},
    {"mul", 2, Accepts::numbers},
    {"div", 2, Accepts::floats},
    {"atan2", 2, Accepts::floats},
    {"hypot", 2, Accepts::floats},
    {"fmod", 2, Accepts::floats},
    {"floor_divide", 2, Accepts::integers},
    {"remainder", 2, Accepts::integers},
    {"pow", 2, Accepts::numbers},
    {"maximum", 2, Accepts::any},
    {"minimum", 2, Accepts::any},
    {"less", 2, Accepts::any, true},
    {"less_equal", 2, Accepts::any, true},
    {"equal", 2, Accepts::any, true},
    {"not_equal", 2, Accepts::any, true},
    {"where", 3, Accepts::any},
}};

constexpr const FnInfo& info(Fn fn) { return fn_table[static_cast<std::size_t>(fn)]; }

constexpr bool allows(Accepts accepts, DType dtype) {
  switch (accepts) {
    case Accepts::numbers: return is_float(dtype) || is_integer(dtype);
    case Accepts::floats: return is_float(dtype);
    case Accepts::integers: return is_integer(dtype);
    case Accepts::booleans: return dtype == DType::boolean;
    case Accepts::any: break;
  }
  return true;
}

}  // namespace tutti::detail
