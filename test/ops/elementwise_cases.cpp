#include <algorithm>
#include <cmath>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using Elements = const Line&;

void add_unary(OpCases& table) {
  const auto add = [&](const char* name, Expr (*op)(Arg), const DTypes& dtypes,
                       double (*expect)(double), double low = -3) -> OpCase& {
    return table.emplace_back(
        OpCase{name,
               dtypes,
               {{{batch, 3}, low}},
               [=](Exprs x) { return op(x[0]); },
               [=](Tensors x) { return zip(x, [=](Elements e) { return expect(e[0]); }); }});
  };
  add("operator-, unary", operator-, numbers, [](double x) { return -x; });
  add("abs", abs, numbers, std::fabs);
  add("sign", sign, numbers, [](double x) { return x == 0 ? 0 : std::copysign(1, x); });
  add("square", square, numbers, [](double x) { return x * x; });
  add("relu", relu, numbers, [](double x) { return std::max(x, 0.0); });
  add("floor", floor, floats, std::floor);
  add("ceil", ceil, floats, std::ceil);
  add("sqrt", sqrt, floats, std::sqrt, 0.3);
  add("exp", exp, floats, std::exp);
  add("log", log, floats, std::log, 0.3);
  add("log1p", log1p, floats, std::log1p, -0.7);
  add("sin", sin, floats, std::sin);
  add("cos", cos, floats, std::cos);
  add("tanh", tanh, floats, std::tanh);
  add("erf", erf, floats, std::erf);
  add("sigmoid", sigmoid, floats, [](double x) { return 1 / (1 + std::exp(-x)); });
  add("softplus", softplus, floats, [](double x) { return std::log(1 + std::exp(x)); });
  add("gelu", gelu, floats, [](double x) { return x / 2 * std::erfc(-x / std::sqrt(2)); });
  add("logical_not", logical_not, booleans, [](double x) { return 1 - x; });
  add("named", [](Arg x) { return named(x, "it"); }, any_dtype, [](double x) { return x; });
  add("stop_gradient", stop_gradient, any_dtype, [](double x) { return x; }).differentiable = false;
  add("zeros_like", zeros_like, any_dtype, [](double) { return 0.0; });
  add("ones_like", ones_like, any_dtype, [](double) { return 1.0; });
  add(
      "isnan, of a logarithm", [](Arg x) { return isnan(log(std::move(x))); }, floats,
      [](double x) -> double { return x < 0; })
      .result = always<DType::boolean>;
  add(
      "isfinite, of an overflow", [](Arg x) { return isfinite(exp(floor(std::move(x)) * 1000)); },
      floats, [](double x) -> double { return x < 1; })
      .result = always<DType::boolean>;
}

void add_binary(OpCases& table) {
  DType (*result)(DType) = OpCase{}.result;
  const auto add = [&](const std::string& name, Expr (*op)(Operand, Operand), const DTypes& dtypes,
                       double (*f)(double, double), double low = -3) {
    const auto both = [=](Exprs x) { return op(x[0], x[1]); };
    const auto expect = [=](Tensors x) {
      return zip(x, [=](Elements e) { return f(e[0], e[1]); });
    };
    table.push_back({name, dtypes, {{{batch, 3}, low}, {{batch, 3}, low}}, both, expect, result});
    table.push_back({name + ", broadcast",
                     dtypes,
                     {{{batch, 1, 3}, low}, {{2, 1}, low}},
                     both,
                     expect,
                     result});
    if (dtypes == booleans) return;
    const DTypes& numeric = dtypes == any_dtype ? numbers : dtypes;
    table.push_back({name + ", number on the right",
                     numeric,
                     {{{batch}, low}},
                     [=](Exprs x) { return op(x[0], 2); },
                     [=](Tensors x) { return expect({x[0], {{}, {2}}}); },
                     result});
    table.push_back({name + ", number on the left",
                     numeric,
                     {{{batch}, low}},
                     [=](Exprs x) { return op(2, x[0]); },
                     [=](Tensors x) { return expect({{{}, {2}}, x[0]}); },
                     result});
  };
  add("operator+", operator+, numbers, [](double a, double b) { return a + b; });
  add("operator-", operator-, numbers, [](double a, double b) { return a - b; });
  add("operator*", operator*, numbers, [](double a, double b) { return a * b; });
  add("operator/", operator/, floats, [](double a, double b) { return a / b; }, 0.7);
  add("floor_divide", floor_divide, integers,
      [](double a, double b) { return b == 0 ? 0 : std::floor(a / b); });
  add("remainder", remainder, integers,
      [](double a, double b) { return b == 0 ? 0 : a - std::floor(a / b) * b; });
  add("pow", pow, numbers, std::pow, 0.5);
  add("maximum", maximum, numbers, std::fmax);
  add("minimum", minimum, numbers, std::fmin);
  result = always<DType::boolean>;
  add("operator<", operator<, any_dtype, [](double a, double b) -> double { return a < b; });
  add("operator>", operator>, any_dtype, [](double a, double b) -> double { return a > b; });
  add("operator<=", operator<=, any_dtype, [](double a, double b) -> double { return a <= b; });
  add("operator>=", operator>=, any_dtype, [](double a, double b) -> double { return a >= b; });
  add("equal", equal, any_dtype, [](double a, double b) -> double { return a == b; });
  add("not_equal", not_equal, any_dtype, [](double a, double b) -> double { return a != b; });
  add("logical_and", logical_and, booleans,
      [](double a, double b) -> double { return a + b == 2; });
  add("logical_or", logical_or, booleans, [](double a, double b) -> double { return a + b > 0; });
  add("logical_xor", logical_xor, booleans,
      [](double a, double b) -> double { return a + b == 1; });
}

template <DType to>
void add_cast(OpCases& table, double (*expect)(double)) {
  table.push_back({"cast",
                   any_dtype,
                   {{{batch, 3}, to == DType::u8 ? 0 : -3}},
                   [](Exprs x) { return cast(x[0], to); },
                   [=](Tensors x) { return zip(x, [=](Elements e) { return expect(e[0]); }); },
                   always<to>});
}

}  // namespace

void add_elementwise_cases(OpCases& table) {
  add_unary(table);
  add_binary(table);
  add_cast<DType::boolean>(table, [](double x) -> double { return x != 0; });
  add_cast<DType::u8>(table, std::trunc);
  add_cast<DType::i32>(table, std::trunc);
  add_cast<DType::i64>(table, std::trunc);
  add_cast<DType::f32>(table, [](double x) { return x; });
  add_cast<DType::f64>(table, [](double x) { return x; });

  const auto each = [](double (*f)(Elements)) { return [=](Tensors x) { return zip(x, f); }; };
  table.push_back({"pow, of a negative base",
                   floats,
                   {{{batch, 3}}},
                   [](Exprs x) { return pow(x[0], 3); },
                   each([](Elements e) { return e[0] * e[0] * e[0]; })});
  table.push_back({"clip, to numbers",
                   numbers,
                   {{{batch, 3}}},
                   [](Exprs x) { return clip(x[0], 1, 2); },
                   each([](Elements e) { return std::clamp(e[0], 1.0, 2.0); })});
  table.push_back({"clip, to arrays",
                   numbers,
                   {{{batch, 3}}, {{3}, -2, 0}, {{batch, 1}, 1, 2}},
                   [](Exprs x) { return clip(x[0], x[1], x[2]); },
                   each([](Elements e) { return std::clamp(e[0], e[1], e[2]); })});
  table.push_back({"where",
                   any_dtype,
                   {{{batch, 3}, 0, 1, DType::boolean}, {{batch, 1}}, {{3}}},
                   [](Exprs x) { return where(x[0], x[1], x[2]); },
                   each([](Elements e) { return e[0] != 0 ? e[1] : e[2]; })});
  table.push_back({"where, with a number",
                   numbers,
                   {{{batch, 3}}},
                   [](Exprs x) { return where(x[0] > 1, x[0], 7); },
                   each([](Elements e) { return e[0] > 1 ? e[0] : 7; })});
  table.push_back({"operator+, of empty arrays",
                   numbers,
                   {{{0, 3}}, {{3}}},
                   [](Exprs x) { return x[0] + x[1]; },
                   each([](Elements e) { return e[0] + e[1]; })});
  table.push_back({"operator+, a chain too long for one fused program",
                   floats,
                   {{{batch, 3}}, {{3}}},
                   [](Exprs x) {
                     Expr y = x[0];
                     for (int i = 0; i < 40; ++i) y = tanh(y) * 0.5 + x[1] / (i + 1);
                     return y;
                   },
                   each([](Elements e) {
                     double y = e[0];
                     for (int i = 0; i < 40; ++i) y = std::tanh(y) * 0.5 + e[1] / (i + 1);
                     return y;
                   })});

  // What holds for every draw. rules_test.cpp looks at the numbers themselves.
  const auto ones = each([](Elements) { return 1.0; });
  table.push_back({"uniform",
                   floats,
                   {{{batch, 3}}},
                   [](Exprs x) { return floor(uniform(x[0].dims(), x[0].dtype())) + 1; },
                   ones});
  table.push_back({"normal",
                   floats,
                   {{{batch, 3}}},
                   [](Exprs x) { return maximum(abs(normal(x[0].dims(), x[0].dtype())) / 9, 1); },
                   ones});
  table.push_back({"dropout, of nothing",
                   floats,
                   {{{batch, 3}}},
                   [](Exprs x) { return dropout(x[0], 0); },
                   each([](Elements e) { return e[0]; })});
}

}  // namespace tutti::test
