// The less common functions of <cmath>, and the activations that are made of them.
#include <cmath>
#include <numbers>

#include "test/ops/op_cases.hpp"

namespace tutti::test {

void add_math_cases(OpCases& table) {
  const auto add = [&](const char* name, Expr (*op)(Arg), double (*expect)(double), double low = -3,
                       double high = 3) -> OpCase& {
    return table.emplace_back(
        OpCase{name,
               floats,
               {{{batch, 2}, low, high}},
               [=](Exprs x) { return op(x[0]); },
               [=](Tensors x) { return zip(x, [=](const Line& e) { return expect(e[0]); }); }});
  };
  add("round", round, std::nearbyint);
  add("trunc", trunc, std::trunc);
  add("cbrt", cbrt, std::cbrt, -3, -0.3);
  add("exp2", exp2, std::exp2);
  add("expm1", expm1, std::expm1, -2, 2);
  add("log2", log2, std::log2, 0.3);
  add("log10", log10, std::log10, 0.3);
  add("tan", tan, std::tan, -1, 1);
  add("asin", asin, std::asin, -0.9, 0.9);
  add("acos", acos, std::acos, -0.9, 0.9);
  add("atan", atan, std::atan);
  add("sinh", sinh, std::sinh, -2, 2);
  add("cosh", cosh, std::cosh, -2, 2);
  add("asinh", asinh, std::asinh);
  add("acosh", acosh, std::acosh, 1.2);
  add("atanh", atanh, std::atanh, -0.8, 0.8);
  add("erfc", erfc, std::erfc);
  add("lgamma", lgamma, std::lgamma, 0.3, 6);
  add("lgamma, of negative numbers", lgamma, std::lgamma, -1.8, -1.2);
  add("rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0.3);
  add("silu", silu, [](double x) { return x / (1 + std::exp(-x)); });
  add("gelu_tanh", gelu_tanh, [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  });
  add(
      "isinf, of an overflow", [](Arg x) { return isinf(-exp(floor(std::move(x)) * 1000)); },
      [](double x) -> double { return x >= 1; })
      .result = always<DType::boolean>;

  const auto add_of_two = [&](const char* name, Expr (*op)(Operand, Operand),
                              double (*expect)(double, double), double low = -3) {
    table.push_back(
        {name,
         floats,
         {{{batch, 2}}, {{2}, low}},
         [=](Exprs x) { return op(x[0], x[1]); },
         [=](Tensors x) { return zip(x, [=](const Line& e) { return expect(e[0], e[1]); }); }});
  };
  add_of_two("atan2", atan2, std::atan2);
  add_of_two("hypot", hypot, std::hypot);
  add_of_two("fmod", fmod, std::fmod, 0.5);
  add_of_two("copysign", copysign, std::copysign);
}

}  // namespace tutti::test
