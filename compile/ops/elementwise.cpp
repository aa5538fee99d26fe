// Ops that work element by element.
#include <limits>
#include <numbers>

#include <cmath>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

// Makes an op::Map. Numbers take the dtype of the other operands, and all are broadcast together.
Expr map(const char* call, Fn fn, const std::vector<Operand>& operands) {
  const LocationScope location(call, operands[0]);
  const std::size_t first_value = fn == Fn::where ? 1 : 0;
  const Expr* typed = nullptr;
  Dims dims;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (Access::number(operands[i])) continue;
    const Expr& value = Access::value(operands[i]);
    dims = broadcast_dims(dims, value.dims());
    if (i < first_value) continue;
    if (typed != nullptr) require_same_dtype(*typed, value);
    typed = &value;
  }
  const DType dtype = typed != nullptr ? typed->dtype() : DType::f32;
  if (const Accepts accepts = info(fn).accepts; !allows(accepts, dtype)) {
    constexpr std::array kinds{"", "numbers", "f32 or f64", "integers", "bool"};
    refuse("it needs ", kinds[static_cast<std::size_t>(accepts)], ", not ",
           typed != nullptr ? describe(*typed) : "f32", "; use cast",
           fn == Fn::div ? " or floor_divide" : "");
  }
  Exprs inputs;
  int most_rows = 0;
  bool moves_rows = false;
  for (const Operand& operand : operands) {
    const auto& number = Access::number(operand);
    const Expr& value = Access::value(operand);
    inputs.push_back(number ? fill(*number, dtype, dims) : broadcast(value, dims));
    if (number || !has_rows(value)) continue;
    most_rows = std::max(most_rows, rows_in(value.dims()));
    moves_rows = moves_rows || value.dims().size() < dims.size();
  }
  return make(op::Map{fn, {}, moves_rows && rows_in(dims) > most_rows}, std::move(inputs));
}

Expr map(Fn fn, const std::vector<Operand>& operands) { return map(info(fn).name, fn, operands); }

Expr logic(const char* call, Fn fn, const Operand& a, const Operand& b) {
  const LocationScope location(call, a);
  Expr result = map(fn, {a, b});
  const Expr& operand = node_of(result).inputs[0];
  if (operand.dtype() != DType::boolean) {
    refuse("it needs bool, not ", describe(operand), "; compare it with something");
  }
  return result;
}

// The gradient of a maximum or minimum for one operand: all of it where that operand `wins`, and
// half where the two are equal.
Expr share_of_gradient(const Expr& wins, const Backward& node) {
  return where(wins, node.dy(), where(equal(node.in[0], node.in[1]), node.dy() * 0.5, 0));
}

Expr nonzero_divisor(const Expr& x) { return where(equal(x, 0), 1, x); }

}  // namespace

void require_float(const Expr& x) {
  if (!is_float(x.dtype())) refuse("it needs f32 or f64, not ", describe(x), "; use cast");
}

void require_same_dtype(const Expr& a, const Expr& b) {
  if (a.dtype() != b.dtype())
    refuse("the dtypes of ", describe(a), " and ", describe(b), " differ; cast one");
}

void op::Map::infer(Inference& node) const {
  ensure(std::ssize(node.inputs()) == info(fn).arity);
  const Expr& last = node.inputs().back();
  node.result(fn == Fn::cast        ? cast_to
              : info(fn).gives_bool ? DType::boolean
                                    : last.dtype(),
              last.dims(), is_sharded(last));
}

Exprs op::Map::gradient(const Backward& node) const {
  const Expr& x = node.x();
  const Expr& other = node.in.back();
  const Expr& y = node.y();
  const Expr& dy = node.dy();
  switch (fn) {
    case Fn::cast: return {cast(dy, x.dtype())};
    case Fn::flush_subnormal: return {dy};
    case Fn::neg: return {-dy};
    case Fn::abs: return {dy * sign(x)};
    case Fn::relu: return {where(y > 0, dy, 0)};  // Tests y, so that x need not be kept.
    case Fn::sqrt: return {dy / (2 * y)};
    case Fn::exp: return {dy * y};
    case Fn::log: return {dy / x};
    case Fn::log1p: return {dy / (1 + x)};
    case Fn::sin: return {dy * cos(x)};
    case Fn::cos: return {-(dy * sin(x))};
    case Fn::tanh: return {dy * (1 - y * y)};
    case Fn::erf: return {dy * (2 * std::numbers::inv_sqrtpi * exp(-(x * x)))};
    case Fn::sigmoid: return {dy * (y * (1 - y))};
    case Fn::cbrt: return {dy / (3 * (y * y))};
    case Fn::log2: return {dy / (x * std::numbers::ln2)};
    case Fn::log10: return {dy * std::numbers::log10e / x};
    case Fn::erfc: return {dy * (-2 * std::numbers::inv_sqrtpi * exp(-(x * x)))};
    case Fn::lgamma: return {dy * digamma(x)};
    case Fn::atan2: {
      // Dividing twice by the radius cannot overflow, as its square can. The origin gets zero.
      const Expr radius = nonzero_divisor(hypot(x, other));
      return {dy * (other / radius / radius), -(dy * (x / radius / radius))};
    }
    case Fn::hypot: return {dy * (x / nonzero_divisor(y)), dy * (other / nonzero_divisor(y))};
    case Fn::fmod: return {dy, -(dy * round((x - y) / other))};
    case Fn::add: return {dy, dy};
    case Fn::sub: return {dy, -dy};
    case Fn::mul: return {dy * other, dy * x};
    case Fn::div: return {dy / other, -(dy * y) / other};
    case Fn::pow: {
      // The derivatives of x^p are p x^(p-1) and x^p log(x). At x = 0 they multiply zero by an
      // infinity, though x^0 and 0^p are constants. There x is replaced by 1, which gives zero.
      const Expr flat = logical_and(equal(other, 0), logical_not(isfinite(1 / x)));
      return {dy * (other * pow(where(flat, 1, x), other - 1)),
              dy * y * log(where(equal(x, 0), 1, x))};
    }
    case Fn::maximum:
      return {share_of_gradient(x > other, node), share_of_gradient(x < other, node)};
    case Fn::minimum:
      return {share_of_gradient(x < other, node), share_of_gradient(x > other, node)};
    case Fn::where: return {Expr(), where(x, dy, 0), where(x, 0, dy)};
    default: return Exprs(node.in.size());  // The others are constant almost everywhere.
  }
}

void op::Identity::infer(Inference& node) const { node.result_like(node.in(0)); }

Expr nan_where(const Expr& mask, const Expr& x) {
  const Expr all = broadcast(mask, x.dims());
  return make(op::Identity{}, {x, all}) + where(all, full({}, std::nan(""), x.dtype()), 0);
}

Exprs op::Identity::gradient(const Backward& node) const {
  if (node.in.size() == 2)  // It is part of nan_where.
    return {where(logical_and(node.in[1], not_equal(node.dy(), 0)), std::nan(""), node.dy()),
            Expr()};
  return {stops_gradient ? Expr() : node.dy()};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr operator+(Operand a, Operand b) { return map("operator+", Fn::add, {a, b}); }
Expr operator-(Operand a, Operand b) { return map("operator-", Fn::sub, {a, b}); }
Expr operator*(Operand a, Operand b) { return map("operator*", Fn::mul, {a, b}); }
Expr operator/(Operand a, Operand b) { return map("operator/", Fn::div, {a, b}); }
Expr operator-(Arg x) { return map("operator-", Fn::neg, {x}); }
Expr operator<(Operand a, Operand b) { return map("operator<", Fn::less, {a, b}); }
Expr operator>(Operand a, Operand b) { return map("operator>", Fn::less, {b, a}); }
Expr operator<=(Operand a, Operand b) { return map("operator<=", Fn::less_equal, {a, b}); }
Expr operator>=(Operand a, Operand b) { return map("operator>=", Fn::less_equal, {b, a}); }

Expr floor_divide(Operand a, Operand b) { return map(Fn::floor_divide, {a, b}); }
Expr remainder(Operand a, Operand b) { return map(Fn::remainder, {a, b}); }
Expr maximum(Operand a, Operand b) { return map(Fn::maximum, {a, b}); }
Expr minimum(Operand a, Operand b) { return map(Fn::minimum, {a, b}); }
Expr equal(Operand a, Operand b) { return map(Fn::equal, {a, b}); }
Expr not_equal(Operand a, Operand b) { return map(Fn::not_equal, {a, b}); }
Expr logical_and(Operand a, Operand b) { return logic("logical_and", Fn::minimum, a, b); }
Expr logical_or(Operand a, Operand b) { return logic("logical_or", Fn::maximum, a, b); }
Expr logical_xor(Operand a, Operand b) { return logic("logical_xor", Fn::not_equal, a, b); }
Expr logical_not(Arg x) { return map(Fn::logical_not, {x}); }
Expr isnan(Arg x) { return map("isnan", Fn::not_equal, {x, x}); }
Expr square(Arg x) { return map("square", Fn::mul, {x, x}); }

Expr abs(Arg x) { return map(Fn::abs, {x}); }
Expr sign(Arg x) { return map(Fn::sign, {x}); }
Expr relu(Arg x) { return map(Fn::relu, {x}); }
Expr floor(Arg x) { return map(Fn::floor, {x}); }
Expr sqrt(Arg x) { return map(Fn::sqrt, {x}); }
Expr exp(Arg x) { return map(Fn::exp, {x}); }
Expr log(Arg x) { return map(Fn::log, {x}); }
Expr log1p(Arg x) { return map(Fn::log1p, {x}); }
Expr sin(Arg x) { return map(Fn::sin, {x}); }
Expr cos(Arg x) { return map(Fn::cos, {x}); }
Expr tanh(Arg x) { return map(Fn::tanh, {x}); }
Expr erf(Arg x) { return map(Fn::erf, {x}); }
Expr sigmoid(Arg x) { return map(Fn::sigmoid, {x}); }
Expr cbrt(Arg x) { return map(Fn::cbrt, {x}); }
Expr log2(Arg x) { return map(Fn::log2, {x}); }
Expr log10(Arg x) { return map(Fn::log10, {x}); }
Expr erfc(Arg x) { return map(Fn::erfc, {x}); }
Expr lgamma(Arg x) { return map(Fn::lgamma, {x}); }
Expr atan2(Operand y, Operand x) { return map(Fn::atan2, {y, x}); }
Expr hypot(Operand a, Operand b) { return map(Fn::hypot, {a, b}); }
Expr fmod(Operand a, Operand b) { return map(Fn::fmod, {a, b}); }

Expr pow(Operand base, Operand exponent) {
  const auto& number = Access::number(exponent);
  if (number && number->real == 2) return map("pow", Fn::mul, {base, base});
  return map(Fn::pow, {base, exponent});
}

Expr where(Arg test, Operand yes, Operand no) {
  const LocationScope location("where", test);
  if (test.value.dtype() != DType::boolean) {
    refuse("the test must be bool, not ", describe(test.value), "; compare it with something");
  }
  return map(Fn::where, {test, yes, no});
}

Expr clip(Arg x, Operand low, Operand high) {
  const LocationScope location("clip", x);
  // This avoids maximum and minimum, which would halve the gradient of a value that sits on a
  // bound. A comparison with a NaN bound is false, so such a bound gives NaN.
  const Expr raised = where(logical_or(x >= low, isnan(x)), x, low);
  return where(logical_or(raised <= high, isnan(raised)), raised, high);
}

Expr isfinite(Arg x) {
  const LocationScope location("isfinite", x);
  if (!is_float(x.value.dtype())) return full(x.value.dims(), true, DType::boolean);
  return abs(x) < std::numeric_limits<double>::infinity();
}

Expr ceil(Arg x) {
  const LocationScope location("ceil", x);
  require_float(x.value);
  return -floor(-x);
}

Expr softplus(Arg x) {
  const LocationScope location("softplus", x);
  require_float(x.value);
  const Expr linear = x > 40;  // There log1p(exp(x)) rounds to x, even in f64.
  return where(linear, x, log1p(exp(where(linear, 0, x))));
}

Expr gelu(Arg x) {
  const LocationScope location("gelu", x);
  require_float(x.value);
  return x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)));
}

Expr cast(Arg x, DType dtype) {
  const LocationScope location("cast", x);
  return x.value.dtype() == dtype ? x.value : make(op::Map{Fn::cast, dtype}, {x.value});
}

Expr stop_gradient(Arg x) {
  const LocationScope location("stop_gradient", x);
  return make(op::Identity{true}, {x.value});
}

Expr named(Arg x, std::string name) {
  const LocationScope location("named", x);
  if (name.empty()) refuse("the name may not be empty");
  return make(op::Identity{false, std::move(name)}, {x.value});
}

}  // namespace tutti
