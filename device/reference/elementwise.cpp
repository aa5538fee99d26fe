// The reference device's elementwise programs.
#include <algorithm>
#include <cmath>

#include "core/message.hpp"
#include "device/philox.hpp"
#include "device/reference/interpret.hpp"

namespace tutti::detail::reference {
namespace {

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

using Program = work::Elementwise;

std::int64_t address(const Program::Load& source, const Shape& shape, std::int64_t element) {
  std::int64_t at = source.offset;
  for (std::size_t axis = shape.size(); axis-- > 0; element /= shape[axis])
    at += element % shape[axis] * source.strides[axis];
  return at;
}

// Computes every value for the elements from `first` on: table[i][v] is value v of element i. They
// must be a whole row if the program has a Reduce.
void fill(std::vector<std::vector<Number>>& table, const Program& program, std::int64_t first,
          std::span<void* const> buffers, const MicroBatch& micro_batch) {
  for (std::size_t v = 0; v < program.values.size(); ++v) {
    const auto& [dtype, source] = program.values[v];
    double total = 0;
    if (const auto* reduce = std::get_if<Program::Reduce>(&source)) {
      total = identity<double>(reduce->op);
      with_reduce_op(reduce->op, [&](auto op) {
        for (const auto& values : table)
          total = reduce_pair<op()>(total, values[reduce->argument].real);
      });
    }
    for (std::int64_t element = first; auto& values : table) {
      if (const auto* from = std::get_if<Program::Load>(&source)) {
        values[v] = load(dtype, buffers[from->input], address(*from, program.shape, element++));
      } else if (const auto* step = std::get_if<Program::Apply>(&source)) {
        values[v] = rounded(evaluate(*step, dtype, values), dtype);
      } else if (const auto* draw = std::get_if<Program::Draw>(&source)) {
        const std::int64_t position = micro_batch.first_in_team * draw->per_row + element++;
        values[v] = Number(uniform_at<float>(micro_batch.random_key, draw->ordinal, position));
      } else {
        const auto* number = std::get_if<Number>(&source);
        values[v] = rounded(number != nullptr ? *number : Number(total), dtype);
      }
    }
  }
}

}  // namespace

void interpret(const Program& program, std::span<void* const> buffers,
               const MicroBatch& micro_batch) {
  const auto [outer, length, inner] = program.lines;
  const bool has_rows = program.form == Program::Form::rows;
  std::vector table(has_rows ? length : 1, std::vector(program.values.size(), Number(0)));
  std::vector sums(program.outputs.size() - program.first_sum(),
                   std::vector<double>(has_rows ? length : outer * inner));
  const auto write = [&](std::size_t output, std::int64_t at, Number value) {
    store(program.output_dtype(output), buffers[program.inputs + output], at, value);
  };
  for (std::int64_t i = 0, count = element_count(program.shape); i < count;) {
    fill(table, program, i, buffers, micro_batch);
    for (const std::vector<Number>& values : table) {
      for (std::size_t o = 0; o < program.outputs.size(); ++o) {
        const Number value = values[program.outputs[o]];
        if (o < program.full_outputs()) {
          write(o, i, value);
        } else if (o < program.first_sum()) {
          write(o, i / length, value);
        } else {
          sums[o - program.first_sum()]
              [has_rows ? i % length : i / inner / length * inner + i % inner] += value.real;
        }
      }
      ++i;
    }
  }
  for (std::size_t s = 0; s < sums.size(); ++s) {
    for (std::int64_t i = 0; i < std::ssize(sums[s]); ++i)
      write(program.first_sum() + s, i, Number(sums[s][i]));
  }
}

}  // namespace tutti::detail::reference
