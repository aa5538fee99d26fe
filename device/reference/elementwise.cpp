// The reference device's elementwise programs.
#include <algorithm>
#include <cmath>

#include "core/message.hpp"
#include "device/reference/interpret.hpp"

namespace tutti::detail::reference {
namespace {

Number rounded(Number number, DType dtype) {
  return with_type(dtype, [&]<class T>(T) { return Number(convert<T>(number)); });
}

double on_floats(Fn fn, double a, double b) {
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return std::fabs(a);
    case Fn::sign: return std::isnan(a) ? a : static_cast<double>((a > 0) - (a < 0));
    case Fn::relu: return a < 0 ? 0.0 : a;
    case Fn::floor: return std::floor(a);
    case Fn::sqrt: return std::sqrt(a);
    case Fn::exp: return std::exp(a);
    case Fn::log: return std::log(a);
    case Fn::log1p: return std::log1p(a);
    case Fn::sin: return std::sin(a);
    case Fn::cos: return std::cos(a);
    case Fn::tanh: return std::tanh(a);
    case Fn::erf: return std::erf(a);
    case Fn::sigmoid: return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case Fn::cbrt: return std::cbrt(a);
    case Fn::log2: return std::log2(a);
    case Fn::log10: return std::log10(a);
    case Fn::erfc: return std::erfc(a);
    case Fn::lgamma: {
      int sign = 0;  // std::lgamma would write this to a global variable.
      return lgamma_r(a, &sign);
    }
    case Fn::atan2: return std::atan2(a, b);
    case Fn::hypot: return std::hypot(a, b);
    case Fn::fmod: return std::fmod(a, b);
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::pow: return std::pow(a, b);
    case Fn::maximum: return std::isnan(a) || a > b ? a : b;
    case Fn::minimum: return std::isnan(a) || a < b ? a : b;
    case Fn::less: return a < b;
    case Fn::less_equal: return a <= b;
    case Fn::equal: return a == b;
    case Fn::not_equal: return a != b;
    default: broken_invariant();
  }
}

// Wide enough that no step overflows; the caller wraps the result.
__extension__ using Wide = __int128;

Wide floor_quotient(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

Wide power(Wide base, Wide exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? power(base, -exponent) : 0;
  if (exponent == 0) return 1;
  const Wide half = power(base, exponent / 2);
  const Wide square = static_cast<std::int64_t>(half * half);
  return static_cast<std::int64_t>(exponent % 2 == 0 ? square : square * base);
}

Wide on_integers(Fn fn, Wide a, Wide b) {
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return a < 0 ? -a : a;
    case Fn::sign: return (a > 0) - (a < 0);
    case Fn::relu: return a < 0 ? 0 : a;
    case Fn::logical_not: return a == 0;
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::floor_divide: return b == 0 ? 0 : floor_quotient(a, b);
    case Fn::remainder: return b == 0 ? 0 : a - floor_quotient(a, b) * b;
    case Fn::pow: return power(a, b);
    case Fn::maximum: return a > b ? a : b;
    case Fn::minimum: return a < b ? a : b;
    case Fn::less: return a < b;
    case Fn::less_equal: return a <= b;
    case Fn::equal: return a == b;
    case Fn::not_equal: return a != b;
    default: broken_invariant();
  }
}

Number evaluate(const work::Elementwise::Apply& step, DType dtype,
                const std::vector<Number>& values) {
  const auto argument = [&](int i) { return values[step.arguments[i]]; };
  const Number a = argument(0);
  if (step.fn == Fn::cast) return a;
  if (step.fn == Fn::flush_subnormal) {
    const int kind =
        f32_or_f64(dtype, std::fpclassify(static_cast<float>(a.real)), std::fpclassify(a.real));
    return kind == FP_SUBNORMAL || kind == FP_ZERO ? Number(0.0) : a;
  }
  if (step.fn == Fn::where) return argument(a.integer != 0 ? 1 : 2);
  const Number b = argument(info(step.fn).arity - 1);
  if (!a.is_integer) return Number(on_floats(step.fn, a.real, b.real));
  return Number(static_cast<std::int64_t>(on_integers(step.fn, a.integer, b.integer)));
}

std::int64_t address(const work::Elementwise::Load& source, const Shape& position) {
  std::int64_t at = source.offset;
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    at += position[axis] * source.strides[axis];
  }
  return at;
}

void advance(Shape& position, const Shape& shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (++position[axis] < shape[axis]) return;
    position[axis] = 0;
  }
}

}  // namespace

void interpret(const work::Elementwise& program, std::span<void* const> buffers) {
  using Program = work::Elementwise;
  const std::int64_t count = element_count(program.shape);
  Shape position(program.shape.size(), 0);
  std::vector<Number> values(program.values.size(), Number(0));
  std::vector<double> sums(program.sum_width.value_or(0));
  for (std::int64_t i = 0; i < count; ++i, advance(position, program.shape)) {
    for (std::size_t v = 0; v < values.size(); ++v) {
      const auto& [dtype, source] = program.values[v];
      if (const auto* from = std::get_if<Program::Load>(&source)) {
        values[v] = load(dtype, buffers[from->input], address(*from, position));
      } else if (const auto* step = std::get_if<Program::Apply>(&source)) {
        values[v] = rounded(evaluate(*step, dtype, values), dtype);
      } else {
        values[v] = rounded(std::get<Number>(source), dtype);
      }
    }
    for (std::size_t o = 0; o < program.stored_outputs(); ++o) {
      const int v = program.outputs[o];
      store(program.values[v].dtype, buffers[program.inputs + o], i, values[v]);
    }
    if (program.sum_width) sums[i % *program.sum_width] += values[program.outputs.back()].real;
  }
  std::ranges::copy(sums, static_cast<float*>(buffers.back()));
}

}  // namespace tutti::detail::reference
