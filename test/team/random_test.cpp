// Random ops: their distributions, and what their numbers do and do not depend on.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

TEST_CASE("uniform, normal and dropout have their moments") {
  Team team = team_of(2);
  const Expr x = input<float>("x", {rows, 100});
  const Expr u = uniform(x.dims());
  const Expr n = normal(x.dims());
  const Expr dropped = dropout(x, 0.25);
  const auto f = team.function(
      {.inputs = {x},
       .outputs = {stack({mean(u), var(u), mean(n), var(n), mean(square(square(n))) / 6,
                          mean(u * uniform(x.dims())), mean(dropped),
                          mean(cast(equal(dropped, 0), DType::f32))})}});
  check_near(f({ones<float>({1000, 100})})[0], {0.5, 1. / 12, 0, 1, 0.5, 0.25, 1, 0.25}, 0.015);
}

TEST_CASE("random numbers follow the seed, the function and its finished calls, and nothing else") {
  const Expr index = input<std::int64_t>("index", {rows});
  const FunctionSpec spec{
      .inputs = {index},
      .outputs = {uniform({rows, 3}), take(uniform({4}), index), normal({2, rows})}};
  const Array fine = array<std::int64_t>({5}, {0, 1, 2, 3, 0});
  const auto draw = [&](const Function& f, const CallOptions& options = {}) {
    return doubles(f({fine}, options).back());
  };

  Team one = team_of(1, 9);
  const auto f = one.function(spec);
  const Doubles first = draw(f);
  const Doubles second = draw(f);
  CHECK(first != second);
  CHECK(draw(one.function(spec)) != first);
  Team reseeded = team_of(1, 10);
  CHECK(draw(reseeded.function(spec)) != first);

  Team three = team_of(3, 9);
  const auto g = three.function(spec);
  CHECK(draw(g, {.slices = 2, .outputs = {2}}) == first);
  check_error([&] { g({array<std::int64_t>({1}, {4})}); }, {"index 4"});
  CHECK(draw(g) == second);
}

TEST_CASE("a gradient sees the mask of its loss") {
  Team team = team_of(3);
  const Expr x = input<float>("x", {rows, 8});
  const Expr y = dropout(x, 0.5);
  const auto results = team.function({.inputs = {x}, .outputs = {y, grad(sum(y), x)}})(
      {ones<float>({7, 8})}, {.slices = 2});
  CHECK(doubles(results[0]) == doubles(results[1]));
}

}  // namespace tutti::test
