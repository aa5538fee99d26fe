// Micro-batches, reductions and scopes: the rules of docs/calls.md, against sums worked out by
// hand.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

Array counting(std::int64_t count) {
  Array values = zeros<double>({count});
  for (int i = 0; i < count; ++i) values.values<double>()[i] = i + 1;
  return values;
}

}  // namespace

TEST_CASE("each Reduce evaluates the micro-batches alone, and empty micro-batches add nothing") {
  Team team = team_of(3);
  const Expr x = input<double>("x", {rows});
  const Expr top = max(x);
  const auto f = team.function({.inputs = {x},
                                .outputs = {{top, Reduce::avg},
                                            {top, Reduce::sum},
                                            {top, Reduce::prod},
                                            {top, Reduce::max},
                                            {top, Reduce::min},
                                            {top, Reduce::gather},
                                            {x - mean(x), Reduce::gather},
                                            {sum(x > 2), Reduce::sum}}});
  const auto check_all = [](const std::vector<Array>& got, const std::vector<Doubles>& want) {
    for (std::size_t i = 0; i < want.size(); ++i) check_near(got[i], want[i]);
  };
  // The micro-batches are 1 2 3 | 4 5 | 6 7, and with two slices 1 2 | 3 | 4 | 5 | 6 | 7.
  check_all(f({counting(7)}),
            {{33. / 7}, {15}, {105}, {7}, {3}, {3, 5, 7}, {-1, 0, 1, -.5, .5, -.5, .5}, {5}});
  check_all(f({counting(7)}, {.slices = 2}),
            {{29. / 7}, {27}, {5040}, {7}, {2}, {2, 3, 4, 5, 6, 7}, {-.5, .5, 0, 0, 0, 0, 0}, {5}});
  check_all(f({counting(2)}, {.slices = 5}), {{1.5}, {3}, {2}, {2}, {1}, {1, 2}, {0, 0}, {0}});
  check_all(f.solo({counting(7)}), {{7}, {7}, {7}, {7}, {7}, {7}});
  check_all(f({counting(0)}, {.outputs = {1, 2, 5, 6}}), {{0}, {1}, {}, {}});
  for (const int needs_rows : {0, 3, 4})
    check_error([&] { f({counting(0)}, {.outputs = {needs_rows}}); }, {"empty"});
  const auto with_nan = f({array<double>({3}, {1, NAN, 3})}, {.outputs = {3, 4}});
  check_all(with_nan, {{NAN}, {NAN}});
}

TEST_CASE("none keeps the master's micro-batch, inside a graph too") {
  Team team = team_of(3);
  const Expr x = input<double>("x", {rows});
  const Shared copy = shared("copy", scalar(0.0));
  const auto f = team.function({.inputs = {x},
                                .outputs = {{x, Reduce::none}, {mean(x), Reduce::none}},
                                .updates = {{copy, sum(combine(x, Reduce::none))}}});
  const auto results = f({counting(7)});
  check_near(results[0], {1, 2, 3});
  check_near(results[1], {2});
  check_near(team.gather(copy), {6, 6, 6});
  check_near(f({counting(0)})[1], {NAN});
  check_error([&] { f({counting(7)}, {.slices = 2}); }, {"none", "slices"});
}

TEST_CASE("with nothing sliced, each worker is one micro-batch with its own variables") {
  Team team = team_of(3);
  const Shared v = shared("v", scalar(0.0));
  for (int rank = 0; rank < 3; ++rank) team.set(v, scalar(rank + 1.0), rank);
  const auto results = team.function(
      {.outputs = {v, {v, Reduce::avg}, {v, Reduce::sum}, {v, Reduce::gather}}})({}, {.slices = 4});
  check_near(results[0], {1});
  check_near(results[1], {2});
  check_near(results[2], {6});
  check_near(results[3], {1, 2, 3});
}

TEST_CASE("a gathered value can be used in the graph, where rows may be mixed") {
  Team team = team_of(3);
  const Expr x = input<double>("x", {rows});
  const Expr all = combine(x, Reduce::gather);
  const auto f =
      team.function({.inputs = {x}, .outputs = {argmax(all, 0), sum(expand_dims(x, 1) > all, 1)}});
  for (const int slices : {1, 2}) {
    const auto results = f({array<double>({5}, {3, 9, 1, 12, 4})}, {.slices = slices});
    check_near(results[0], {3});
    check_near(results[1], {1, 3, 0, 4, 2});
  }
}

TEST_CASE("Scope::worker is as if each worker were alone, also one without rows") {
  const Expr x = input<double>("x", {rows});
  const Shared w = shared("w", scalar(2.0));
  const Shared seen = shared("seen", zeros<double>({5}));
  const Expr statistics = stack({sum(x), mean(x), max(x), var(x), grad(mean(square(w * x)), w)});
  for (const int slices : {1, 2}) {
    Team team = team_of(3);
    const auto f = team.function(
        {.inputs = {x},
         .outputs = {combine(combine(sum(x), Reduce::sum, Scope::worker), Reduce::sum)},
         .updates = {{seen, statistics, Scope::worker}}});
    check_near(f({counting(5)}, {.slices = slices})[0], {15});
    check_near(team.gather(seen), {3, 1.5, 2, .25, 10, 7, 3.5, 4, .25, 50, 5, 5, 5, 0, 100});
    f({counting(2)}, {.slices = slices});
    check_near(team.get(seen, 2), {0, NAN, -INFINITY, NAN, 0});
  }
}

TEST_CASE("gradients pass through combine and global") {
  Team team = team_of(3);
  const Expr x = input<double>("x", {rows});
  const Shared w = shared("w", scalar(2.0));
  const Expr centred =
      w * x - combine(mean(w * x), Reduce::avg);  // Each micro-batch needs the others.
  const auto f = team.function({.inputs = {x},
                                .outputs = {grad(combine(square(sum(w * x)), Reduce::sum), w),
                                            grad(combine(square(mean(w * x)), Reduce::avg), w),
                                            grad(global(mean(square(w * x))), w),
                                            grad(combine(w + sum(x), Reduce::sum), w),
                                            {grad(mean(square(centred) * x), w), Reduce::avg},
                                            {grad(sum(square(centred) * x), w), Reduce::sum},
                                            grad(max(w * x), x)}});
  const auto results =
      f({array<double>({5}, {4, 4, 1, 2, 4})});  // The micro-batches: 4 4 | 1 2 | 4.
  check_near(results[0], {4 * (64 + 9 + 16)});
  check_near(results[1], {4 * (2 * 16 + 2 * 2.25 + 16) / 5});
  check_near(results[2], {4 * 53. / 5});
  check_near(results[3], {3});
  check_near(results[4], {4 * 18. / 5});  // The sum of (x - 3)² x is 18.
  check_near(results[5], {4 * 18.});
  check_near(results[6], {2. / 3, 2. / 3, 0, 0, 2. / 3});  // A tie across workers is shared evenly.
}

TEST_CASE("statistics stay accurate when they are combined") {
  Team team = team_of(4);
  const Expr x = input<float>("x", {rows});
  CHECK(team.function({.inputs = {x}, .outputs = {var(x)}})({array<float>({2}, {10001, 10003})})[0]
            .item<float>() == 1);
}

TEST_CASE("slices cost a pass for each combine that feeds the rows, up to four") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  Expr y = x;
  for (int i = 0; i < 3; ++i) y = y + mean(y);
  check_near(team.function({.inputs = {x}, .outputs = {y}})({counting(4)}, {.slices = 2})[0],
             {18.5, 19.5, 20.5, 21.5});
  const auto deep = team.function({.inputs = {x}, .outputs = {y + mean(y)}});
  check_near(deep({counting(4)})[0], {38.5, 39.5, 40.5, 41.5});
  check_error([&] { deep({counting(4)}, {.slices = 2}); }, {"pass", "Sync::average"});
}

}  // namespace tutti::test
