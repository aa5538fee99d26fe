// Convolution, pooling and recurrence: what they refuse, and how they combine with other ops.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

TEST_CASE("a layer names what is wrong with its operands") {
  const Expr x = input<float>("x", {rows, 4, 5, 5});
  const Expr w = input<float>("w", {6, 4, 3, 3});
  check_error([&] { conv2d(flatten(x, 1), w); }, {"conv2d", "[N, C, H, W]"});
  check_error([&] { conv2d(transpose(x, {2, 1, 0, 3}), w); }, {"fixed and not zero"});
  check_error([&] { conv2d(x, cast(w, DType::f64)); }, {"f32", "f64"});
  check_error([&] { conv2d(x, w, {.groups = 2}); }, {"4 channels", "groups = 2"});
  check_error([&] { conv2d(x, w, {.groups = 0}); }, {"groups = 0"});
  check_error([&] { conv2d(x, w, {.stride = 0}); }, {"at least 1"});
  check_error([&] { conv2d(x, w, {.padding = -1}); }, {"at least 0"});
  check_error([&] { conv2d(x, w, {.padding = INT64_MAX}); }, {"at most"});
  check_error([&] { conv2d(x, w, {.dilation = 3}); }, {"spans 7"});
  check_error([&] { max_pool2d(x, 2, {.padding = 2}); }, {"max_pool2d", "half the window"});
  check_error([&] { avg_pool2d(cast(x, DType::i32), 2); }, {"avg_pool2d", "i32"});

  const Expr by_row = input<float>("z", {rows, 3, 2});
  const Expr z = transpose(by_row, {1, 0, 2});
  const Expr u = input<float>("u", {2, 2});
  check_error([&] { recurrence(u, u, Cell::tanh); }, {"recurrence", "[steps, N, Z]"});
  check_error([&] { recurrence(z, u, Cell::lstm); }, {"4 H"});
}

TEST_CASE("the gradient of max pooling goes to the first of equals") {
  Team team = team_of(1);
  const Expr x = input<float>("x", {1, 1, 2, 4});
  const Function f = team.function({.inputs = {x}, .outputs = {grad(sum(max_pool2d(x, 2)), x)}});
  check_near(f({array<float>({1, 1, 2, 4}, {0, 3, 1, NAN, 3, 3, NAN, 9})})[0],
             {0, 1, 0, 1, 0, 0, 0, 0});
}

// The compiler folds a relu into the pooling after it, but not a `where` that means the same.
TEST_CASE("pooling a relu gives the same as pooling its definition") {
  using Op = Expr (*)(const Expr&);
  const Op ops[] = {[](const Expr& x) { return max_pool2d(x, 2); },
                    [](const Expr& x) { return avg_pool2d(x, 2); },
                    [](const Expr& x) { return max_pool2d(x, 3, {Size2(2), 1}); },
                    [](const Expr& x) { return max_pool2d(x, 2) * avg_pool2d(x, 2); },
                    [](const Expr& x) { return avg_pool2d(x, 3, {Size2(1), 1}) * x; }};
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows, 3, 5, 4});
  const Array images = random_array({5, 3, 5, 4}, 2);
  for (const Op& op : ops) {
    CAPTURE(&op - ops);
    const auto run = [&](const Expr& y) {
      return team.function({.inputs = {x}, .outputs = {y, grad(sum(sin(y)), x)}})({images});
    };
    const Expr layer = avg_pool2d(x, 1) - 0.2;
    const auto plain = run(op(where(layer > 0, layer, 0)));
    const auto folded = run(op(relu(layer)));
    for (const int i : {0, 1}) check_near(folded[i], doubles(plain[i]), 1e-12);
  }
}

// Between layers, the compiler redoes these ops channels-last. On an input it leaves them alone.
TEST_CASE("an op gives the same on a layer's result as on an input") {
  using Op = Expr (*)(const Expr&);
  const Op ops[] = {
      [](const Expr& x) { return (x - mean(x, {0, 2, 3}, true)) * var(x, {1}, true); },
      [](const Expr& x) { return sum(x, {2}) + max(x, {0, 2}); },
      [](const Expr& x) { return sum(x, {0}) * sum(x); },
      [](const Expr& x) { return x * cast(arange(4), DType::f64) + slice(x, 1, 1, 2); },
      [](const Expr& x) { return concatenate({x, slice(sin(x), 1, 0, 2)}, 1); },
      [](const Expr& x) { return concatenate({slice(x, 3, 3, 0, -2), x}, 3); },
      [](const Expr& x) { return where(x > 0, x, stop_gradient(x) * 2); },
      [](const Expr& x) { return flatten(relu(x), 1); }};
  Team team = team_of(3);
  const Expr x = input<double>("x", {rows, 3, 2, 4});
  const Array images = random_array({5, 3, 2, 4}, 1);
  for (const Op& op : ops) {
    CAPTURE(&op - ops);
    const auto run = [&](const Expr& y) {
      return team.function({.inputs = {x}, .outputs = {y, grad(sum(sin(y)), x)}})({images});
    };
    const auto plain = run(op(x));
    const auto after_layer = run(op(avg_pool2d(x, 1)));
    CHECK(after_layer[0].shape() == plain[0].shape());
    for (const int i : {0, 1}) check_near(after_layer[i], doubles(plain[i]), 1e-12);
  }
}

}  // namespace
}  // namespace tutti::test
