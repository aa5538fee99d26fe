// A variable that only some workers hold still acts as if each had a copy.
#include "test/spread/training.hpp"
#include "test/support/scratch.hpp"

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
  check_near(f({xs})[0], {9, 9});
}

TEST_CASE("copies that differ are not lost to a stage or an expert") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  const Shared w = shared("w", scalar(1.0));
  team.set(w, scalar(3.0), 1);
  const AllToAll route = all_to_all(cast(x, DType::i64), 2);
  const std::vector<Expr> sent = route.send(x);
  for (const Expr& y : {end_stage(x * w) + 1, route.send_back({sent[0], sent[1] * w})}) {
    const Function f = team.function({.inputs = {x}, .outputs = {y}});
    check_error([&] { f({ones<double>({4})}); }, {"'w'", "differ", "all_reduce"});
    check_near(team.gather(w), {1, 3});
  }
  team.set(w, scalar(3.0), 0);
  check_near(
      team.function({.inputs = {x}, .outputs = {end_stage(x * w) + 1}})({ones<double>({1})})[0],
      {4});
}

TEST_CASE("what a replica of a pipeline has gathered counts once") {
  Team team = team_of(4);
  const Expr x = input<double>("x", {rows});
  const Shared seen = shared("seen", zeros<double>({1}), {Dim("n")});
  const auto counting = [&](const Expr& y) {
    return team.function(
        {.inputs = {x}, .outputs = {y}, .updates = {{seen, seen + sum(x), Scope::worker}}});
  };
  const Function staged = counting(end_stage(x * 2) + 1);
  const Array xs = array<double>({4}, {1, 2, 3, 4});
  const auto start_again = [&] {
    team.broadcast(seen, zeros<double>({1}));
    for (int call = 0; call < 2; ++call) staged({xs});
  };
  start_again();
  check_near(team.gather(seen, Join::concat), {6, 14});
  team.all_reduce(seen, Reduce::sum);
  check_near(team.gather(seen), {20, 20, 20, 20});
  start_again();
  check_near(team.reduce(seen, Reduce::prod), {84});
  start_again();
  team.all_gather(seen);
  check_near(team.get(seen, 3), {6, 14});
  start_again();
  counting(x)({xs});
  CHECK_REFUSED(team.all_reduce(seen, Reduce::sum), "count twice");
}

TEST_CASE("the padding at a place turns no infinity into NaN") {
  Team team = team_of(2);
  const Expr to = input<std::int64_t>("to", {rows});
  const Expr a = input<float>("a", {rows, 1});
  const Expr b = input<float>("b", {rows, 2});
  const AllToAll route = all_to_all(to, 2);
  const auto f = team.function(
      {.inputs = {to, a, b}, .outputs = {matmul(transpose(route.send(a)[0]), route.send(b)[0])}});
  Array places = ones<std::int64_t>({40});
  const auto filled = [](std::int64_t width, float value) {
    return array<float>({40, width}, std::vector(40 * width, value));
  };
  for (std::int64_t& place : places.values<std::int64_t>()) {
    place = 0;
    check_near(f({places, filled(1, 1), filled(2, INFINITY)})[0], {INFINITY, INFINITY});
    check_near(f({places, filled(1, INFINITY), filled(2, 1)})[0], {INFINITY, INFINITY});
  }
}

TEST_CASE(
    "a replica's own value counts once after a restore, and a graph does not count it twice") {
  const Expr x = input<double>("x", {rows});
  for (const int workers : {2, 4}) {
    Team team = team_of(workers);
    const Shared total = shared("total", scalar(0.0));
    team.function({.inputs = {x}, .updates = {{total, total + sum(end_stage(x)), Scope::worker}}})(
        {array<double>({3}, {1, 2, 4})});
    CHECK_THROWS_WITH_AS(team.function({.outputs = {{total, Reduce::sum}}})(),
                         doctest::Contains("Team::reduce"), Error);
    const Scratch folder;
    nn::save_checkpoint(folder / "run", nn::capture(team, {total}));
    Team later = team_of(workers);
    nn::restore(later, {total}, nn::load_checkpoint(folder / "run"));
    CHECK(later.reduce(total, Reduce::sum).item<double>() == 7);
  }
}

}  // namespace tutti::test
