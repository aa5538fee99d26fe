// The rules of docs/ops.md at their edges, and the random ops.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "test/ops/tensor.hpp"
#include "test/support/teams.hpp"
#include "tutti/tutti.hpp"

namespace tutti::test {
namespace {

constexpr double inf = HUGE_VAL;
constexpr double nan = NAN;

// Applies an op to a vector that arrives at the call, so that the compiler cannot fold it.
class Probe {
 public:
  using Op = Expr (*)(const Expr&);

  bool gives(Op op, const Line& in, const Line& expected, DType dtype = DType::f32) {
    const Expr x = input("x", {dtype, {std::ssize(in)}});
    const Array got = team_.function({.inputs = {x}, .outputs = {op(x)}})(
        {array<double>({-1}, in).astype(dtype)})[0];
    const bool same = std::ranges::equal(tensor_of(got).data, expected, [](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b)) ||
             (std::isfinite(b) && std::abs(a - b) <= 1e-6 * std::abs(b));
    });
    if (!same) MESSAGE("got ", got);
    return same;
  }

 private:
  Team team_ = team_of(1);
};

using X = const Expr&;

TEST_CASE("large arguments overflow nowhere on the way") {
  Probe p;
  const Line far{-inf, -1000, 0, 1000, inf};
  CHECK(p.gives([](X x) { return sigmoid(x); }, far, {0, 0, 0.5, 1, 1}));
  CHECK(p.gives([](X x) { return softplus(x); }, far, {0, 0, std::log(2), 1000, inf}));
  CHECK(p.gives([](X x) { return softplus(x); }, {-30}, {std::exp(-30)}));
  CHECK(p.gives([](X x) { return grad(sum(softplus(x)), x); }, {-1000, 0, 1000}, {0, 0.5, 1}));
  CHECK(p.gives([](X x) { return grad(sum(sigmoid(x)), x); }, far, {0, 0, 0.25, 0, 0}));
  CHECK(p.gives([](X x) { return gelu(x); }, {-1000, 1000}, {0, 1000}));
  CHECK(p.gives([](X x) { return softmax(x, 0); }, {1000, 1000, -inf}, {0.5, 0.5, 0}));
  CHECK(p.gives([](X x) { return log_softmax(x, 0); }, {1000, 0, -inf}, {0, -1000, -inf}));
  CHECK(p.gives([](X x) { return logsumexp(x); }, {1000, 1000}, {1000 + std::log(2)}));
  CHECK(p.gives([](X x) { return logsumexp(x); }, {-inf, -inf}, {-inf}));
  CHECK(p.gives([](X x) { return logsumexp(x); }, {1, inf}, {inf}));
  CHECK(p.gives([](X x) { return var(x); }, {10001, 10003}, {1}));
  const auto loss = [](X x) { return cross_entropy(x, constant(scalar(0))); };
  CHECK(p.gives(loss, {0, 0, -inf}, {std::log(2)}));
}

TEST_CASE("NaN spreads, and counts as the extreme") {
  Probe p;
  const Line in{1, nan, -2, nan};
  CHECK(p.gives([](X x) { return relu(x); }, in, {1, nan, 0, nan}));
  CHECK(p.gives([](X x) { return minimum(0, x); }, in, {0, nan, -2, nan}));
  CHECK(p.gives([](X x) { return clip(x, -1, 0); }, in, {0, nan, -1, nan}));
  CHECK(p.gives([](X x) { return x >= 0; }, in, {1, 0, 0, 0}));
  CHECK(p.gives([](X x) { return isfinite(x); }, {nan, inf, -inf, 3e38}, {0, 0, 0, 1}));
  CHECK(p.gives([](X x) { return max(x); }, in, {nan}));
  CHECK(p.gives([](X x) { return argmin(x, 0); }, in, {1}));
  CHECK(p.gives([](X x) { return top_k(x, 3).indices; }, in, {1, 3, 0}));
  CHECK(p.gives([](X x) { return x * 0; }, {nan, inf, 1}, {nan, nan, 0}));
}

TEST_CASE("integers wrap, and casts saturate") {
  Probe p;
  CHECK(p.gives([](X x) { return cast(x, DType::u8); }, {nan, -1, 2.9, 300, inf},
                {0, 0, 2, 255, 255}));
  CHECK(p.gives([](X x) { return cast(x, DType::u8); }, {-1, 300}, {255, 44}, DType::i32));
  CHECK(p.gives([](X x) { return x + 200; }, {100}, {44}, DType::u8));
  CHECK(p.gives([](X x) { return sum(x); }, {200, 200}, {400}, DType::u8));
  CHECK(p.gives([](X x) { return floor_divide(x, -1); }, {-0x1p31}, {-0x1p31}, DType::i32));
  CHECK(p.gives([](X x) { return pow(x, -3); }, {-1, 0, 1, 2}, {-1, 0, 1, 0}, DType::i64));
}

TEST_CASE("gradients where a function has a corner or a zero") {
  Probe p;
  CHECK(p.gives([](X x) { return grad(sum(relu(x)), x); }, {-1, 0, 1}, {0, 0, 1}));
  CHECK(p.gives([](X x) { return grad(sum(abs(x)), x); }, {-1, 0, 1}, {-1, 0, 1}));
  CHECK(p.gives([](X x) { return grad(max(x), x); }, {2, 1, 2}, {0.5, 0, 0.5}));
  CHECK(p.gives([](X x) { return grad(sum(maximum(x, 1)), x); }, {0, 1, 2}, {0, 0.5, 1}));
  CHECK(p.gives([](X x) { return grad(sum(clip(x, 1, 2)), x); }, {0, 1, 2, 3}, {0, 1, 1, 0}));
  CHECK(p.gives([](X x) { return grad(prod(x), x); }, {2, 0, 3}, {0, 6, 0}));
  CHECK(p.gives([](X x) { return grad(prod(x), x); }, {0, 0, 3}, {0, 0, 0}));
  CHECK(p.gives([](X x) { return grad(sum(pow(x, 0)), x); }, {0, 2}, {0, 0}));
  CHECK(p.gives([](X x) { return grad(sum(pow(0, x)), x); }, {1, 2}, {0, 0}));
  CHECK(p.gives([](X x) { return grad(sum(x * stop_gradient(x)), x); }, {2, 3}, {2, 3}));
  CHECK(p.gives([](X x) { return grad(sum(square(cast(x, DType::f64))), x); }, {2, 3}, {4, 6}));
}

TEST_CASE("an index outside its range is an error") {
  Team team = team_of(2);
  const Expr i = input<std::int32_t>("i", {rows});
  const Expr table = full({rows, 3}, 1);
  for (const Expr& y : {take(arange(3), i), take_along_axis(table, expand_dims(i, 1), 1),
                        one_hot(i, 3), cross_entropy(table, i)}) {
    const Function f = team.function({.inputs = {i}, .outputs = {y}});
    CHECK_THROWS_AS(f({array<std::int32_t>({2}, {0, 3})}), Error);
    CHECK_THROWS_AS(f({array<std::int32_t>({2}, {-1, 0})}), Error);
    CHECK_NOTHROW(f({array<std::int32_t>({2}, {2, 0})}));
  }
}

// Uniform, normal, dropout of ones, and the gradient of its sum: 60,000 of each.
std::vector<Tensor> draw(DeviceKind kind, int workers, DType dtype) {
  Team team = tutti::fork({.workers = workers, .device = kind, .seed = 3});
  const Expr x = input("x", {dtype, {rows, 60}});
  const Expr dropped = dropout(x, 0.25);
  const Function f = team.function({.inputs = {x},
                                    .outputs = {uniform(x.dims(), dtype), normal(x.dims(), dtype),
                                                dropped, grad(sum(dropped), x)}});
  std::vector<Tensor> drawn;
  for (const Array& a : f({ones<float>({1000, 60}).astype(dtype)})) drawn.push_back(tensor_of(a));
  return drawn;
}

double moment(const Tensor& x, int power) {
  double total = 0;
  for (const double value : x.data) total += std::pow(value, power);
  return total / static_cast<double>(x.data.size());
}

TEST_CASE("random ops have their distributions, on any number of workers") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto drawn = draw(device(), 3, dtype);
    // Each bound is about four standard errors.
    CHECK(std::abs(moment(drawn[0], 1) - 1.0 / 2) < 0.005);
    CHECK(std::abs(moment(drawn[0], 2) - 1.0 / 3) < 0.005);
    CHECK(std::abs(moment(drawn[1], 1)) < 0.016);
    CHECK(std::abs(moment(drawn[1], 2) - 1) < 0.023);
    CHECK(std::abs(moment(drawn[1], 4) - 3) < 0.16);
    CHECK(std::abs(moment(drawn[2], 1) - 1) < 0.01);
    CHECK(std::ranges::all_of(drawn[2].data,
                              [](double v) { return v == 0 || std::abs(v - 4.0 / 3) < 1e-6; }));
    CHECK(drawn[3].data == drawn[2].data);

    const auto expected = draw(DeviceKind::reference, 1, dtype);
    CHECK(drawn[0].data == expected[0].data);
    CHECK(drawn[2].data == expected[2].data);
    CHECK(std::ranges::equal(drawn[1].data, expected[1].data,
                             [](double a, double b) { return std::abs(a - b) < 1e-5; }));
  }
}

}  // namespace
}  // namespace tutti::test
