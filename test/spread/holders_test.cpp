// A variable that only some workers hold still acts as if each had a copy.
#include "test/spread/training.hpp"

namespace tutti::test {
namespace {

const Task reads_w = task("reads_w", [](Worker& worker, std::string_view) {
  return std::to_string(worker.get("held w").item<int>());
});

}  // namespace

TEST_CASE("a stage's variable can be read, set, reduced and used by any other function") {
  Team team = team_of(4);
  const Expr x = input<double>("x", {rows});
  const Shared w = shared("held w", array<double>({1}, {2}));
  const Expr y = end_stage(x) * w;
  const Function f = team.function({.inputs = {x}, .outputs = {y}});
  const Function step = team.function({.inputs = {x}, .updates = {{w, w + sum(y)}}});
  const Array xs = ones<double>({2});
  CHECK(holders_of(team, w) == std::vector{1, 3});
  CHECK_REFUSED(team.run(reads_w), "belongs to a stage or an expert of rank 1");

  team.set(w, array<double>({1}, {5}), 2);
  check_near(team.gather(w), {2, 2, 5, 5});
  check_near(f({xs})[0], {2, 5});
  team.all_reduce(w);
  check_near(f({xs})[0], {3.5, 3.5});
  team.broadcast(w, array<double>({1}, {1}));
  CHECK(holders_of(team, w) == std::vector{1, 3});

  check_near(team.function({.inputs = {x}, .outputs = {x + w}})({xs})[0], {2, 2});
  CHECK(team.run(reads_w) == std::vector<std::string>(4, "1"));
  step({xs});
  CHECK(holders_of(team, w) == std::vector{1, 3});
  step.solo({xs});
  check_near(team.get(w), {9});
  check_near(f({xs})[0], {9, 3});
}

}  // namespace tutti::test
