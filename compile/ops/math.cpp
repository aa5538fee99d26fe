// Elementwise functions that are made of others, and so fuse, vectorise and differentiate as those
// do. Each formula keeps its relative accuracy near zero, and overflows only where the result does.
// Where there are two formulas, the one that is not chosen gets a harmless argument, or its zero
// gradient would be multiplied by an infinity.
#include <array>
#include <limits>
#include <numbers>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

// Opens the LocationScope of a function that takes only floats.
struct FloatFunction {
  FloatFunction(const char* call, const Arg& x) : location(call, x) { require_float(x.value); }

  LocationScope location;
};

// sqrt(1 - x^2). Unlike that, the two factors do not cancel near 1 and -1.
Expr other_leg(const Expr& x) { return sqrt(1 - x) * sqrt(1 + x); }

// These two, of x / 2, make up sinh(x) and cosh(x). exp(x) itself would overflow before those do.
Expr twice_cosh(const Expr& x) { return exp(x) + exp(-x); }
Expr twice_sinh(const Expr& x) { return tanh(x) * twice_cosh(x); }

// Returns log(1 + excess(x)), where 1 + excess(x) is x + sqrt(x^2 + 1) or x + sqrt(x^2 - 1). From
// 1e9 on that rounds to 2 x even in f64, and its logarithm is taken in two parts.
Expr log_of_nearly_twice(const Expr& x, Expr (*excess)(const Expr&)) {
  const Expr large = x > 1e9;
  const Expr argument = where(large, x - 1, excess(where(large, 2, x)));
  const Expr logarithm = log1p(argument);
  return where(large, logarithm + std::numbers::ln2, logarithm);
}

}  // namespace

// The recurrence psi(z) = psi(z + 1) - 1 / z moves the argument up to 10 or more. There
//   psi(z) = log z - 1 / (2 z) - sum over k of B(2k) / (2k z^2k),
// with the Bernoulli numbers B, and the first term left out is under 1e-16. A negative argument is
// first reflected: psi(x) = psi(1 - x) - pi / tan(pi x).
Expr digamma(const Expr& x) {
  constexpr int shift = 10;
  constexpr std::array coefficients{1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                    1.0 / 252, -1.0 / 120,     1.0 / 12};
  const Expr negative = x < 0;
  const Expr start = where(negative, 1 - x, x);
  const Expr z = start + shift;
  const Expr inverse_square = square(1 / z);
  Expr series = zeros_like(x);
  for (const double coefficient : coefficients) series = (series + coefficient) * inverse_square;
  Expr lost = series + 0.5 / z;
  for (int step = shift - 1; step >= 0; --step) lost = lost + 1 / (start + step);
  const Expr angle = std::numbers::pi * where(negative, x - round(x), 0.5);
  return log(z) - lost - where(negative, std::numbers::pi / tan(angle), 0);
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr isinf(Arg x) {
  const LocationScope location("isinf", x);
  if (!is_float(x.value.dtype())) return full(x.value.dims(), false, DType::boolean);
  return equal(abs(x), std::numeric_limits<double>::infinity());
}

Expr trunc(Arg x) {
  const FloatFunction scope("trunc", x);
  return where(x < 0, ceil(x), floor(x));
}

Expr round(Arg x) {
  const FloatFunction scope("round", x);
  // From `whole` on, floats are whole numbers. So adding it rounds, with halves to even.
  const double whole = f32_or_f64(widened(x.value.dtype()), 0x1p23, 0x1p52);
  const Expr value = stop_gradient(x);
  const Expr size = abs(value);
  return where(logical_and(size > 0, size < whole), sign(value) * (size + whole - whole), value);
}

Expr copysign(Operand magnitude, Operand sign) {
  const LocationScope location("copysign", magnitude);
  // `where` gives both operands one dtype and shape.
  const Expr yes = full({}, true, DType::boolean);
  const Expr size = where(yes, magnitude, sign);
  const Expr source = where(yes, sign, magnitude);
  require_float(size);
  return where(logical_or(source < 0, 1 / source < 0), -abs(size), abs(size));  // 1 / -0 < 0.
}

Expr rsqrt(Arg x) {
  const FloatFunction scope("rsqrt", x);
  return 1 / sqrt(x);
}

Expr exp2(Arg x) {
  const FloatFunction scope("exp2", x);
  return pow(2, x);
}

Expr expm1(Arg x) {
  const FloatFunction scope("expm1", x);
  // Near zero it is tanh(x / 2) (exp(x) + 1), in which nothing cancels.
  const Expr near_zero = abs(x) < 1;
  const Expr grown = exp(x);
  return where(near_zero, tanh(0.5 * x), 1) * where(near_zero, grown + 1, grown - 1);
}

Expr tan(Arg x) {
  const FloatFunction scope("tan", x);
  return sin(x) / cos(x);
}

Expr asin(Arg x) {
  const FloatFunction scope("asin", x);
  return atan2(x, other_leg(x.value));
}

Expr acos(Arg x) {
  const FloatFunction scope("acos", x);
  return atan2(other_leg(x.value), x);
}

Expr atan(Arg x) {
  const FloatFunction scope("atan", x);
  return atan2(x, 1);
}

Expr sinh(Arg x) {
  const FloatFunction scope("sinh", x);
  const Expr half = 0.5 * x;
  return twice_sinh(half) * (0.5 * twice_cosh(half));
}

Expr cosh(Arg x) {
  const FloatFunction scope("cosh", x);
  const Expr root = twice_sinh(0.5 * x);  // cosh(x) = 1 + 2 sinh(x / 2)^2
  return 1 + 0.5 * root * root;
}

Expr asinh(Arg x) {
  const FloatFunction scope("asinh", x);
  const Expr negative = x < 0;  // Unlike abs, this keeps the gradient at zero.
  const Expr size = log_of_nearly_twice(where(negative, -x, x), [](const Expr& a) {
    return a *
           (1 + a / (1 + sqrt(1 + a * a)));  // As sqrt(1 + a^2) - 1 = a^2 / (1 + sqrt(1 + a^2)).
  });
  return where(negative, -size, size);
}

Expr acosh(Arg x) {
  const FloatFunction scope("acosh", x);
  return log_of_nearly_twice(x.value,
                             [](const Expr& a) { return a - 1 + sqrt(a - 1) * sqrt(a + 1); });
}

Expr atanh(Arg x) {
  const FloatFunction scope("atanh", x);
  return 0.5 * (log1p(x) - log1p(-x));
}

Expr silu(Arg x) {
  const FloatFunction scope("silu", x);
  return x * sigmoid(x);
}

Expr gelu_tanh(Arg x) {
  const FloatFunction scope("gelu_tanh", x);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u. Beyond 30 it is 0 or 1
  // even in f64, and the clip keeps the cube from overflowing.
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Expr bounded = minimum(maximum(x, -30), 30);
  return x * sigmoid(bounded * (scale + scale * 0.044715 * square(bounded)));
}

}  // namespace tutti
