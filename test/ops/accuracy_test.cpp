// The functions that are made of others, against <cmath>, from the least to the largest arguments.
#include <cmath>
#include <limits>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

// Every order of magnitude, and the neighbourhoods of 1, of ties, and of overflow.
Array awkward_arguments(DType dtype) {
  Doubles sizes{0,    0.5,   0.49999997, 1,   1.5,       2.5,          88.7,
                89.4, 709.7, 710.4,      1e9, 8388607.5, 0x1p52 - 0.5, HUGE_VAL};
  for (int step = -305 * 16; step <= 308 * 16; step += std::abs(step) < 180 ? 1 : 20)
    sizes.push_back(std::pow(10, step / 16.0));
  for (int bits = 1; bits < 53; ++bits)
    sizes.insert(sizes.end(), {1 - std::ldexp(1, -bits), 1 + std::ldexp(1, -bits)});
  sizes.insert(sizes.end(),
               {std::numeric_limits<float>::max(), std::numeric_limits<double>::max()});
  Doubles values{NAN};
  for (const double size : sizes) values.insert(values.end(), {size, -size});
  return array<double>({-1}, values).astype(dtype);
}

template <class T>
bool within_ulps(double got, double exact, double ulps) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(exact)) return std::isnan(got);
  if (std::abs(exact) > Limits::max()) return got == std::copysign(HUGE_VAL, exact);
  return std::abs(got - exact) <=
         ulps * Limits::epsilon() * std::max<double>(std::abs(exact), Limits::min());
}

}  // namespace

TEST_CASE("composed functions keep their relative accuracy at every magnitude") {
  const struct {
    const char* name;
    Expr (*op)(Arg);
    double (*exact)(double);
    double ulps = 8;
  } functions[] = {{"round", round, std::nearbyint, 0},
                   {"trunc", trunc, std::trunc, 0},
                   {"exp2", exp2, std::exp2},
                   {"expm1", expm1, std::expm1},
                   {"tan", tan, std::tan},
                   {"asin", asin, std::asin},
                   {"acos", acos, std::acos},
                   {"atan", atan, std::atan},
                   {"sinh", sinh, std::sinh},
                   {"cosh", cosh, std::cosh},
                   {"asinh", asinh, std::asinh},
                   {"acosh", acosh, std::acosh},
                   {"atanh", atanh, std::atanh},
                   {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }},
                   {"copysign", [](Arg x) { return copysign(2, x); },
                    [](double x) { return std::copysign(2, x); }, 0}};
  Team team = team_of(1);
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Array arguments = awkward_arguments(dtype);
    const Doubles at = doubles(arguments);
    const Expr x = input("x", {dtype, {arguments.size()}});
    for (const auto& f : functions) {
      const Doubles got =
          doubles(team.function({.inputs = {x}, .outputs = {f.op(x)}})({arguments})[0]);
      const auto close = dtype == DType::f32 ? within_ulps<float> : within_ulps<double>;
      std::size_t i = 0;
      while (i + 1 < at.size() && close(got[i], f.exact(at[i]), f.ulps)) ++i;
      INFO(std::string(f.name), " of ", at[i], " gave ", got[i], " in ", Type{dtype, {}});
      CHECK(close(got[i], f.exact(at[i]), f.ulps));
    }
  }
}

TEST_CASE("composed functions have the right gradients at zero, at their ends and far out") {
  Team team = team_of(1);
  const auto slopes = [&](Expr (*op)(Arg), const Doubles& at) {
    const Expr x = input<float>("x", {std::ssize(at)});
    return team.function({.inputs = {x}, .outputs = {grad(sum(op(x)), x)}})(
        {array<double>({-1}, at).astype(DType::f32)})[0];
  };
  check_near(slopes(asin, {0, 1, -1}), {1, HUGE_VAL, HUGE_VAL});
  check_near(slopes(acos, {0, 1}), {-1, -HUGE_VAL});
  check_near(slopes(atan, {0, 1e30}), {1, 0});
  check_near(slopes(asinh, {0, 1e30, -1e30}), {1, 0, 0});
  check_near(slopes(acosh, {1, 1e30}), {HUGE_VAL, 0});
  check_near(slopes(expm1, {0, -200, 200}), {1, 0, HUGE_VAL});
  check_near(slopes(sinh, {0, 80}), {1, std::cosh(80)});
  check_near(slopes(cosh, {0, -80}), {0, -std::sinh(80)});
  check_near(slopes(gelu_tanh, {0, 1e30, -1e30}), {0.5, 1, 0});
  check_near(slopes(lgamma, {1, 0.5, -0.5, 1e30}), {-0.5772157, -1.96351, 0.03648997, 69.07755});
  check_near(slopes([](Arg x) { return hypot(x, x) + atan2(x, x); }, {0}), {0});
}

TEST_CASE("the functions of <cmath> still take plain numbers where tutti's are in scope") {
  using std::atan2, std::hypot, std::round, tutti::atan2, tutti::hypot, tutti::round;
  CHECK(hypot(3, 4.0F) + atan2(0.0, 1) + round(2.5) == 8);
}

}  // namespace tutti::test
