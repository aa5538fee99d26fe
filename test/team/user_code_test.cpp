// Kernels and tasks. They are registered as the program starts, before any test forks.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

// (x, scale) -> (scale * x², each row's number in the batch).
const Kernel scaled_square = kernel(
    "scaled_square",
    [](KernelCall& call) {
      const auto x = call.input(0).values<double>();
      for (std::size_t i = 0; i < x.size(); ++i) {
        call.output(0).values<double>()[i] += call.input(1).item<double>() * x[i] * x[i];
        call.output(1).values<std::int64_t>()[i] = call.first_row() + static_cast<std::int64_t>(i);
      }
    },
    [](const auto& in, const auto& /*out*/, const auto& d_out) -> std::vector<Expr> {
      return {d_out[0] * 2 * in[1] * in[0], sum(d_out[0] * square(in[0]))};
    });

const Kernel whose =
    kernel("whose", [](KernelCall& call) { call.output(0) = scalar<double>(call.rank()); });

const Task grow = task("grow", [](Worker& worker, std::string_view fail_on) {
  const Array old = worker.get("list");
  worker.set("list", ones<double>({old.size() + worker.rank()}));
  if (fail_on == std::to_string(worker.rank())) throw std::runtime_error("told to");
  return std::string(worker.get("list").size() * 100'000, 'x');
});

const Task set_twice = task("set twice", [](Worker& worker, std::string_view name) {
  worker.set(name, scalar(1.0));
  worker.set(name, scalar(worker.get(name).item<double>() + 1));
  return std::string();
});

}  // namespace

TEST_CASE("a kernel has several inputs and results, and a gradient") {
  Team team = team_of(3);
  const Expr x = input<double>("x", {rows});
  const Shared scale = shared("scale", scalar(3.0));
  const auto y = scaled_square.apply({x, scale}, {{DType::f64, {rows}}, {DType::i64, {rows}}});
  const auto f = team.function(
      {.inputs = {x}, .outputs = {y[0], y[1], grad(sum(y[0]), x), grad(sum(y[0]), scale)}});
  for (const int slices : {1, 2}) {
    const auto results = f({array<double>({4}, {1, 2, 3, 4})}, {.slices = slices});
    check_near(results[0], {3, 12, 27, 48});
    check_near(results[1], {0, 1, 2, 3});
    check_near(results[2], {6, 12, 18, 24});
    check_near(results[3], {30});
  }
}

TEST_CASE("a kernel that drops the rows needs a Reduce, and one without a gradient says so") {
  Team team = team_of(3);
  const Expr x = input<double>("x", {rows});
  const auto [rank, line] = std::pair(whose({x}, {DType::f64, {}}), here());
  check_near(
      team.function({.inputs = {x}, .outputs = {{rank, Reduce::gather}}})({ones<double>({5})})[0],
      {0, 1, 2});
  check_error([&] { team.function({.inputs = {x}, .outputs = {rank}}); }, {"whose", "'x'", line});
  check_error([&] { grad(rank, x); }, {"whose", "no gradient"});
  const auto wrong = team.function({.outputs = {whose({}, {DType::f32, {2}})}});
  check_error([&] { wrong(); }, {"rank ", "whose", "f32[2]"});
  check_error([] { kernel("late", [](KernelCall&) {}); }, {"late", "before"});
}

TEST_CASE("a task returns any size from each worker, and sets variables only if all succeed") {
  Team team = team_of(3);
  const Shared list = shared("list", zeros<double>({1}), {Dim("n")});
  const auto results = team.run(grow);
  for (std::size_t rank = 0; rank < 3; ++rank)
    CHECK(results[rank] == std::string((rank + 1) * 100'000, 'x'));
  CHECK(team.shapes(list) == std::vector<Shape>{{1}, {2}, {3}});
  check_error([&] { team.run(grow, "1"); }, {"rank 1", "grow", "told to"});
  CHECK(team.shapes(list) == std::vector<Shape>{{1}, {2}, {3}});
}

TEST_CASE("a task finds a variable by name, and the last value that it sets counts") {
  Team team = team_of(2);
  const Shared once = shared("once", scalar(0.0));
  const std::array twins{shared("twin", scalar(0.0)), shared("twin", scalar(0.0))};
  team.run(set_twice, "once");
  check_near(team.get(once), {2});
  check_error([&] { team.run(set_twice, "twin"); }, {"2 variables are named 'twin'"});
  check_error([&] { team.run(set_twice, "none"); }, {"no variable named 'none'"});
}

}  // namespace tutti::test
