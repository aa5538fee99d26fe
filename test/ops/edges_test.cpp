// Ops where the plain formula fails: at zeros, NaN and infinity, and in very long sums.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

Array value_of(Team& team, const Expr& value) { return team.function({.outputs = {value}})()[0]; }

// Not a constant of the graph, which the compiler could fold.
Shared data(const Shape& shape, float value) {
  Array values = zeros<float>(shape);
  std::ranges::fill(values.values<float>(), value);
  return shared("data", values);
}

}  // namespace

TEST_CASE("second derivatives of prod and pow hold at zero") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  const auto of_prod = team.function({.inputs = {x}, .outputs = {grad(sum(grad(prod(x), x)), x)}});
  for (const Doubles& at : {Doubles{2, 0, 3}, {0, 0, 3}, {0, 0, 0}, {1, 2, 3}}) {
    const double total = at[0] + at[1] + at[2];  // The gradient of ab + bc + ca.
    check_near(of_prod({array<double>({3}, at)})[0], {total - at[0], total - at[1], total - at[2]});
  }

  const Expr y = input<double>("y", {rows});
  const auto slopes = grad(sum(pow(x, y)), {x, y});
  const auto of_pow =
      team.function({.inputs = {x, y},
                     .outputs = {slopes[0], grad(sum(slopes[0]), x), grad(sum(slopes[0]), y),
                                 grad(sum(slopes[1]), x)}});
  const auto at_zero = of_pow({zeros<double>({3}), array<double>({3}, {0, 1, 2})});
  check_near(at_zero[0], {0, 1, 0});
  check_near(at_zero[1], {0, 0, 2});
  const auto flat = of_pow({array<double>({1}, {4}), zeros<double>({1})});
  check_near(flat[2], {0.25});
  check_near(flat[3], {0.25});
}

TEST_CASE("a NaN spreads through clip from the value and from either bound") {
  Team team = team_of(1);
  const auto of = [](const Doubles& values) { return constant(array<double>({-1}, values)); };
  check_near(
      value_of(team, clip(of({NAN, 2, 2, 2, -1}), of({0, NAN, 0, 0, 0}), of({1, 1, NAN, 1, 1}))),
      {NAN, NAN, NAN, 1, 0});
}

TEST_CASE("long f32 sums do not drift") {
  Team team = team_of(1);
  const auto check_all = [&](const Expr& value, double want) {
    check_near(value_of(team, max(abs(value / want - 1))), {0}, 1e-4);
  };
  constexpr std::int64_t million = 1'000'000;
  const Expr zeros_i64 = full({million}, 0, DType::i64);
  for (const std::int64_t width : {1, 3}) {
    const Shared table = data({1, width}, 0);
    check_all(grad(mean(take(table, zeros_i64)), table), 1.0 / width);
  }
  const Shared line = data({1}, 0);
  check_all(grad(mean(take_along_axis(line, zeros_i64, 0)), line), 1);

  const Shared image = data({1, 1, 1000, 1000}, 1);
  check_all(avg_pool2d(image, 1000), 1);
  check_all(cumsum(reshape(image, {million}) * 0.1, 0) / (arange(million, DType::f32) + 1), 0.1);
  if (device() == DeviceKind::cuda) return;  // cuBLAS and cuDNN choose their own order.

  for (const auto& [m, n] : {std::pair{1, 1}, {1, 9}, {9, 1}, {14, 14}}) {
    check_all(matmul(data({m, million}, 0.1F), data({million, n}, 1)), 1e5);
    check_all(matmul(transpose(data({million, m}, 0.1F)), data({million, n}, 1)), 1e5);
  }
  for (const auto& [channels, groups] : {std::pair{1, 1}, {4, 2}, {16, 1}}) {
    const Shared filters = data({channels, channels / groups, 3, 3}, 1);
    const Expr y = conv2d(data({500, channels, 42, 42}, 0.1F), filters, {.groups = groups});
    check_all(grad(sum(y), filters), 0.1 * 500 * 40 * 40);
  }
}

TEST_CASE("equal values have no variance, however large they are") {
  Team team = team_of(3);
  const Expr x = input<float>("x", {rows, 2, 768});
  const auto f =
      team.function({.inputs = {x},
                     .outputs = {var(x), max(var(x, 2)), max(abs(layer_norm(nn::Module(), x))),
                                 max(abs(batch_norm(nn::Module(), x)))}});
  for (const float value : {0.1F, 1234.567F, -9999.9F}) {
    for (const Array& result : f({array<float>({32, 2, 768}, std::vector(32 * 2 * 768, value))}))
      check_near(result, {0}, 1e-6);
  }
}

TEST_CASE("ops on no elements return at once, whatever the other extents are") {
  constexpr std::int64_t vast = 1'000'000'000'000;
  for (const DeviceKind kind : {device(), DeviceKind::reference}) {
    Team team = tutti::fork({.workers = 1, .device = kind});
    const Shared x = shared("x", zeros<float>({vast, 0, 2}));
    const Shared w = shared("w", ones<float>({2, 2}));
    const Expr first = constant(zeros<std::int64_t>({1}));
    for (const Expr& y :
         {cumsum(x, 0), cumsum(x, 1), cumsum(x, 2), recurrence(x, w, Cell::tanh), softmax(x, 2),
          matmul(x, w), concatenate({x, x}, 2), top_k(x, 1, 2).values, take(x, first, 2),
          take(transpose(x, {0, 2, 1}), first, 1), max(x, 2)}) {
      CHECK(value_of(team, y).size() == 0);
      CHECK(value_of(team, grad(sum(y), x)).size() == 0);
      check_near(value_of(team, grad(sum(y), w)), {0, 0, 0, 0});
    }
  }
}

}  // namespace tutti::test
