// Ways in which an answer might come to depend on the workers or the slices.
#include <cfenv>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

const Kernel simulator = kernel("simulator", [](KernelCall& call) {
  static double steps = 0;
  for (double& value : call.output(0).values<double>()) value = ++steps;
});

void copy_input(KernelCall& call) {
  std::ranges::copy(call.input(0).values<double>(), call.output(0).values<double>().begin());
}

const Kernel sums_rows = kernel("sums rows", [](KernelCall& call) {
  for (const double value : call.input(0).values<double>())
    call.output(0).values<double>()[0] += value;
});

// Its gradients are not the true ones, but are made of each kind of op that spans the rows.
const Kernel reshapes_gradient =
    kernel("reshapes gradient", copy_input, [](auto& in, auto&, auto& dy) {
      const Expr spread = cumsum(dy[0], 0) / extent(rows, DType::f64) + arange(rows, DType::f64);
      return std::vector{dy[0] - mean(dy[0]) + spread,
                         sqrt(sum(dy[0])) + sums_rows({dy[0]}, {DType::f64, {}}) + in[1]};
    });

const Task rounds_up = task("rounds up", [](Worker&, std::string_view) {
  return std::to_string(std::fesetround(FE_UPWARD));
});

}  // namespace

TEST_CASE("gathered rows are those of one device, unless they are asked for per micro-batch") {
  const Expr x = input<double>("x", {rows});
  const Expr centred = x - mean(x);
  const Array xs = array<double>({4}, {0, 1, 10, 12});
  for (const int workers : {1, 2, 3}) {
    Team team = team_of(workers);
    const auto f = team.function(
        {.inputs = {x}, .outputs = {argmax(combine(abs(centred), Reduce::gather), 0)}});
    for (const int slices : {1, 2}) check_near(f({xs}, {.slices = slices})[0], {3});
  }
  Team team = team_of(2);
  const auto own = team.function(
      {.inputs = {x},
       .outputs = {combine(per_piece(centred), Reduce::gather), {centred, Reduce::gather}}});
  for (const Array& result : own({xs})) check_near(result, {-0.5, 0.5, -1, 1});
}

TEST_CASE("each call of a kernel runs once for each row, however many passes need it") {
  Team team = team_of(1);
  const Expr x = input<double>("x", {rows});
  const Expr reward = simulator({x}, {DType::f64, {rows}});
  const Expr centred = reward - mean(reward);
  const auto f = team.function({.inputs = {x}, .outputs = {centred / max(centred), max(reward)}});
  for (double done = 0; const int slices : {1, 2, 5, 3}) {
    const auto results = f({zeros<double>({5})}, {.slices = slices});
    check_near(results[0], {-1, -0.5, 0, 0.5, 1});
    check_near(results[1], {done += 5});
  }
  const Expr again = simulator({x}, {DType::f64, {rows}});
  check_near(team.function({.inputs = {x}, .outputs = {again - reward}})({zeros<double>({2})})[0],
             {2, 2});
}

TEST_CASE(
    "every rank computes in the standard floating-point mode, and the program keeps its own") {
  Team team = team_of(2);
  const Expr x = input<float>("x", {rows});
  const auto f = team.function({.inputs = {x}, .outputs = {x + 1}});
  const Array tiny = array<float>({2}, {1e-10F, 1e-10F});
  team.run(rounds_up);
  CHECK(std::fegetround() == FE_TONEAREST);
  std::fesetround(FE_UPWARD);
  const Array sums = f({tiny})[0];
  CHECK(std::fegetround() == FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  check_near(sums, {1, 1}, 0);
}

TEST_CASE("a kernel's gradient means what it would on one device") {
  const Expr x = input<double>("x", {rows});
  const Shared w = shared("w", scalar(100.0));
  const auto gradients =
      grad(sum(square(reshapes_gradient({x, w}, {DType::f64, {rows}}))) / 2, {x, w});
  for (const int workers : {1, 3}) {
    Team team = team_of(workers);
    const auto f = team.function({.inputs = {x}, .outputs = {gradients[0], gradients[1]}});
    for (const int slices : {1, 2}) {
      const auto results = f({array<double>({4}, {1, 2, 3, 10})}, {.slices = slices});
      check_near(results[0], {-3 + 0.25, -2 + 0.75 + 1, -1 + 1.5 + 2, 6 + 4 + 3});
      check_near(results[1], {4 + 16 + 100});
    }
  }
}

TEST_CASE("a gradient through a combine may be averaged only after linear ops") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  const Shared w = shared("w", scalar(2.0));
  const Expr g = grad(mean(square(x * w - global(mean(x * w))) * x), w);
  const auto averaged = [&](const Expr& value) {
    return team.function({.inputs = {x}, .outputs = {{value, Reduce::avg}}})(
        {array<double>({4}, {1, 2, 3, 10})})[0];
  };
  check_near(averaged(g * w / 4 - w), {380.0 / 2 - 2});
  CHECK_REFUSED(averaged(square(g)), "average the gradient before");
  CHECK_REFUSED(averaged(clip(g, -1, 1)), "average the gradient before");
}

TEST_CASE("a named extent that differs between workers is not taken for one") {
  Team team = team_of(2);
  const Dim steps("steps");
  const Shared data = shared("data", ones<double>({2, 2}), {rows, steps});
  team.set(data, ones<double>({1, 6}), 1);
  check_near(team.function({.outputs = {sum(data)}})()[0], {8});
  CHECK_REFUSED(team.function({.outputs = {mean(data)}})(), "`steps` is 2 on rank 0 and 6");

  const Shared w = shared("w", zeros<double>({20'000}));  // Large enough for a sharded update.
  team.function({.outputs = {sum(data)}, .updates = {{w, w + extent(steps, DType::f64)}}})();
  team.function({.updates = {{w, w + 1}}})();
  CHECK(doubles(team.get(w, 0)) == Doubles(20'000, 3));
  CHECK(doubles(team.get(w, 1)) == Doubles(20'000, 7));
}

TEST_CASE("the limit on passes is the same for every team") {
  const Expr x = input<float>("x", {rows, 128});
  const Shared w = shared("w", ones<float>({128, 128}));
  const auto centred = [](const Expr& h) { return tanh(h - mean(h, 0)); };
  const Expr h = matmul(x, w);
  const Expr g = grad(mean(square(centred(h))), w);
  const Expr next = w - g / sqrt(sum(square(g)) + 1);
  const Expr thrice = centred(centred(centred(h)));
  for (const int workers : {1, 2}) {
    Team team = team_of(workers);
    const auto run = [&](const Expr& value) {
      return team.function(
          {.inputs = {x}, .outputs = {mean(value), mean(matmul(x, next))}, .updates = {{w, next}}})(
          {ones<float>({8, 128})}, {.slices = 2})[0];
    };
    check_near(run(thrice), {0});
    CHECK_REFUSED(run(centred(thrice)), "pass 5");
  }
}

TEST_CASE("solo reads all the rows of a sliced variable, and leaves each worker its share") {
  Team team = team_of(3);
  const Shared data = shared("data", zeros<double>({0}), {rows});
  team.set({data}, {array<double>({3}, {1, 2, 9})}, 2);
  team.set({data}, {array<double>({1}, {4})}, 1);
  const Shared seen = shared("seen", scalar(0.0));
  const auto f = team.function(
      {.outputs = {sum(data)},
       .updates = {{data, data - mean(data)}, {seen, seen + sum(data), Scope::worker}}});
  check_near(f.solo()[0], {16});
  check_near(team.get(data), {0, -3, -2, 5});
  CHECK(team.shapes(data) == std::vector<Shape>{{0}, {1}, {3}});
  check_near(team.reduce(seen, Reduce::sum), {16});
}

TEST_CASE("a kernel that would have to run twice on a micro-batch is refused") {
  Team team = team_of(1);
  const Expr x = input<double>("x", {rows});
  const Expr reward = simulator({x - mean(x)}, {DType::f64, {rows}});
  CHECK_THROWS_WITH_AS(
      team.function({.inputs = {x}, .outputs = {reward, {mean(reward), Reduce::avg}}})(
          {ones<double>({4})}),
      doctest::Contains("would run twice"), Error);
}

TEST_CASE("the sum over a huge window of a convolution does not drift") {
  Team team = tutti::fork({.workers = 1, .device = DeviceKind::cpu});
  const Expr x = input<float>("x", {1, 1, 500, 500});
  const Function f = team.function({.inputs = {x}, .outputs = {conv2d(x, x * 4e-6)}});
  CHECK(f({ones<float>({1, 1, 500, 500})})[0].item<double>() == doctest::Approx(1).epsilon(1e-5));
}

}  // namespace tutti::test
