// Variables in functions: updates, givens, sliced variables, and who owns which memory.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

TEST_CASE("all updates read the old values, and run whichever outputs are asked for") {
  Team team = team_of(2);
  const Shared a = shared("a", scalar(1.0));
  const Shared b = shared("b", scalar(2.0));
  const auto swap = team.function({.outputs = {a, a + b}, .updates = {{a, b}, {b, a}}});
  check_near(swap()[0], {1});
  check_near(swap({}, {.outputs = {1, 0, 0}})[2], {2});
  check_near(swap.solo({}, {.outputs = {1}})[0], {3});
  check_near(team.gather(a), {2, 2});
  check_near(team.gather(b), {1, 1});
}

TEST_CASE("update_if decides for all workers whether the updates apply") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  const Shared total = shared("total", scalar(0.0));
  const auto f = team.function({.inputs = {x},
                                .outputs = {sum(x), max(x)},
                                .updates = {{total, total + sum(x), Scope::worker}},
                                .update_if = min(x) > 0});
  CHECK(f({array<double>({2}, {1, 2})}).size() == 2);
  const auto vetoed = f({array<double>({2}, {5, -1})}, {.outputs = {1}});
  REQUIRE(vetoed.size() == 1);
  check_near(vetoed[0], {5});
  check_near(team.gather(total), {1, 2});
  check_error([&] { team.function({.inputs = {x}, .update_if = x > 0}); }, {"update_if", "scalar"});
}

TEST_CASE("sliced variables are picked by local_batch, beside sliced inputs") {
  Team team = team_of(2);
  const Shared table = shared("table", array<double>({5}, {10, 20, 30, 40, 50}), {rows});
  const Expr x = input<double>("x", {rows});
  const Expr stand_in = input<double>("stand_in", {rows});
  const auto f =
      team.function({.inputs = {x}, .outputs = {stand_in + x}, .givens = {{stand_in, table}}});
  const Array xs = array<double>({5}, {1, 2, 3, 4, 5});
  using Rows = std::vector<std::int64_t>;
  for (const int slices : {1, 2}) {
    check_near(f({xs}, {.slices = slices})[0], {11, 22, 33, 44, 55});
    check_near(f({xs}, {.batch = Range{0, 4}, .local_batch = {Rows{1, 0}}, .slices = slices})[0],
               {21, 12, 53, 44});
    check_near(
        f({xs},
          {.batch = Rows{4, 4, 0}, .local_batch = {Rows{2, 2}, Range{1, 2}}, .slices = slices})[0],
        {35, 35, 51});
  }
  check_near(f.solo({xs})[0], {11, 22, 33, 44, 55});
  check_near(f.solo({xs}, {.batch = Range{0, 4}, .local_batch = {Rows{1, 0}}})[0],
             {21, 12, 53, 44});
  check_near(f({xs}, {.batch = Range{0, 4}})[0], {11, 22, 33, 44});
  check_error([&] { f({xs.slice(0, 4)}); }, {"equally many", "'x'", "'table'"});

  const auto centre = team.function({.updates = {{table, table - mean(table)}}});
  centre({}, {.slices = 2});
  check_near(team.get(table), {-20, -10, 0, 10, 20});
  centre({}, {.local_batch = {Range{0, 1}}});
  check_near(team.get(table), {-15, -10, 0, 15, 20});
}

TEST_CASE("named extents are bound anew at each call, and may change a variable's length") {
  Team team = team_of(2);
  const Dim n("n");
  const Expr x = input<double>("x", {rows, n});
  const Shared sums = shared("sums", zeros<double>({1}), {Dim("m")});
  const auto f = team.function(
      {.inputs = {x}, .outputs = {mean(x), flatten(x)}, .updates = {{sums, sum(x, 0)}}});
  check_near(f({array<double>({2, 3}, {1, 2, 3, 4, 5, 6})})[0], {3.5});
  check_near(team.get(sums, 1), {5, 7, 9});
  check_near(f({array<double>({3, 2}, {1, 2, 3, 4, 5, 6})})[1], {1, 2, 3, 4, 5, 6});
  check_near(team.get(sums, 1), {9, 12});
}

TEST_CASE("shared arrays are read in place, results alias nothing, and both outlive the team") {
  const Expr x = input<float>("x", {rows});
  const Shared v = shared("v", ones<float>({2}));
  Array xs;
  std::vector<Array> first;
  Function orphan;
  {
    Team team = team_of(2);
    xs = team.data<float>({3});
    orphan = team.function({.inputs = {x}, .outputs = {x, v}});
    team.distribute();
    const Team moved = std::move(team);
    first = orphan({xs});
    xs.values<float>()[2] = 7;
    first[1].values<float>()[0] = 5;
    const auto second = orphan({xs});
    check_near(second[0], {0, 0, 7});
    check_near(second[1], {1, 1});
  }
  check_near(first[0], {0, 0, 0});
  check_error([&] { orphan({xs}); }, {"team is gone"});
  Team other = team_of(3);
  CHECK(xs.is_shared());
  check_near(other.function({.inputs = {x}, .outputs = {sum(x)}})({xs.slice(1, 3)})[0], {7});
}

TEST_CASE("each team has its own storage for a variable") {
  const Shared v = shared("v", scalar(1.0));
  Team one = team_of(2);
  Team two = team_of(3);
  one.function({.updates = {{v, v + 1}}})();
  one.distribute();
  check_near(one.gather(v), {2, 2});
  check_near(two.gather(v), {1, 1, 1});
}

TEST_CASE("calls of one shape may take a variable's rows by index or in order, in turn") {
  Team team = team_of(1);
  const Shared data = shared("data", array<double>({4}, {1, 2, 3, 4}), {rows});
  const CallOptions in_order{.slices = 2};
  const CallOptions picked{.local_batch = {std::vector<std::int64_t>{3, 3, 0, 1}}, .slices = 2};
  for (const bool picks_first : {true, false}) {
    const Function f = team.function({.outputs = {data * 2}});
    if (picks_first) check_near(f({}, picked)[0], {8, 8, 2, 4});
    check_near(f({}, in_order)[0], {2, 4, 6, 8});
    check_near(f({}, picked)[0], {8, 8, 2, 4});
  }
}

}  // namespace tutti::test
