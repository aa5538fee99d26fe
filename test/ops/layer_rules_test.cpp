// Convolution, pooling and recurrence: what they refuse, and how they combine with other ops.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

TEST_CASE("a layer names what is wrong with its operands") {
  const Expr x = input<float>("x", {rows, 4, 5, 5});
  const Expr w = input<float>("w", {6, 4, 3, 3});
  check_error([&] { conv2d(flatten(x, 1), w); }, {"conv2d", "[N, C, H, W]"});
  check_error([&] { conv2d(transpose(x, {1, 0, 2, 3}), w); }, {"a fixed C"});
  check_error([&] { conv_transpose2d(x, w); }, {"[C, filters / groups, height, width]"});
  check_error([&] { conv_transpose2d(conv2d(x, w), w, {}, 1); }, {"less than the stride"});
  check_error([&] { conv3d(x, w); }, {"conv3d", "[N, C, D, H, W]"});
  check_error([&] { resize(x, {0, 2}); }, {"resize", "empty"});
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
  check_error([&] { recurrence(z, u, Cell::tanh, {.h = u}); }, {"`h` must be [rows, 2]"});

  check_error([&] { attention(x, x, flatten(x, 2)); }, {"attention", "[..., S, V]"});
  check_error([&] { attention(x, slice(x, 1, 1), slice(x, 1, 1)); }, {"3 groups", "4 heads"});
  check_error([&] { attention(x, x, x, {.mask = sum(x, {1, 2}) > 0}); },
              {"`mask`", "[N, 1, 1, S]"});
  check_error([&] { layer_norm(x, {.weight = u}); }, {"`weight` must be [5, 5]"});
  check_error([&] { group_norm(x, 3); }, {"3 groups"});
  check_error([&] { cross_entropy(u, u, {.ignore = 0}); }, {"`ignore` is for labels"});
}

TEST_CASE("what is masked or ignored reaches no result and no gradient") {
  Team team = team_of(2);
  const Expr logits = input<float>("logits", {rows, 2});
  const Expr labels = input<std::int32_t>("labels", {rows});
  const Expr loss = cross_entropy(logits, labels, {.ignore = -100, .mean = true});
  const auto f = team.function({.inputs = {logits, labels}, .outputs = {loss, grad(loss, logits)}});
  const Array padded = array<float>({3, 2}, {0, 0, NAN, INFINITY, 0, 0});
  const auto results = f({padded, array<std::int32_t>({3}, {0, -100, 1})});
  check_near(results[0], {std::log(2.0)});
  check_near(results[1], {-0.25, 0.25, 0, 0, 0.25, -0.25});
  CHECK_REFUSED(f({padded, array<std::int32_t>({3}, {0, -1, 1})}), "'labels' holds the label -1");

  const Expr x = input<float>("x", {3, 1, 3});
  const Expr w = input<float>("w", {3, 1});
  const Expr lengths = input<std::int32_t>("lengths", {1});
  const Expr last = sum(recurrence(x, w, Cell::gru, {.lengths = lengths}).h);
  const auto g = team.function({.inputs = {x, w, lengths}, .outputs = {last, grad(last, w)}});
  const auto with_padding = [&](float value, int length) {
    return g({array<float>({3, 1, 3}, {1, 2, 1, -1, 0, 1, value, value, value}),
              ones<float>({3, 1}), array<std::int32_t>({1}, {length})});
  };
  for (const int i : {0, 1}) check_near(with_padding(NAN, 2)[i], doubles(with_padding(0, 2)[i]));
  CHECK_REFUSED(with_padding(0, 4), "'lengths' holds the index 4");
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
