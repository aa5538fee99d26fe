// Sorting, running products, scatters, einsum and rearranging: their edges, and what they refuse.
#include <cmath>
#include <limits>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

TEST_CASE("sorting is stable, with NaN as the largest and both zeros equal") {
  Team team = team_of(1);
  const Expr x = input<float>("x", {Dim("n")});
  const Function f = team.function({.inputs = {x}, .outputs = {argsort(x), argsort(x, 0, true)}});
  const auto got = f({array<float>({7}, {0, NAN, -0.0F, INFINITY, -NAN, -1, 0})});
  check_near(got[0], {5, 0, 2, 6, 3, 1, 4});
  check_near(got[1], {1, 4, 3, 0, 2, 6, 5});
  CHECK(f({zeros<float>({0})})[0].size() == 0);
}

TEST_CASE("both derivatives of cumprod hold at zeros") {
  Team team = team_of(1);
  const Expr x = input<double>("x", {4});
  const Expr first = grad(sum(cumprod(x, 0)), x);  // Of a + a b + a b c + a b c d.
  const Function f = team.function({.inputs = {x}, .outputs = {first, grad(sum(first), x)}});
  const auto one_zero = f({array<double>({4}, {2, 0, 3, 5})});
  check_near(one_zero[0], {1, 38, 0, 0});
  check_near(one_zero[1], {19, 37, 12, 6});
  const auto two_zeros = f({array<double>({4}, {2, 0, 0, 5})});
  check_near(two_zeros[0], {1, 2, 0, 0});
  check_near(two_zeros[1], {1, 13, 12, 0});
}

TEST_CASE("of no elements, any is false and all is true") {
  Team team = team_of(3);
  const Expr x = input<float>("x", {rows});
  const Function f = team.function({.inputs = {x}, .outputs = {stack({any(x), all(x)})}});
  check_near(f({zeros<float>({0})})[0], {0, 1});
  check_near(f({array<float>({1}, {NAN})})[0], {1, 1});
}

TEST_CASE("an index out of range fails a scatter, a bincount and each array of an index") {
  Team team = team_of(2);
  const Expr at = input<std::int32_t>("at", {rows});
  const Expr table = full({rows, 3}, 1);
  const Expr twice = stack({at, at}, 1);
  for (const Expr& y : {scatter(table, twice, cast(twice, DType::f32), 1), bincount(at, 3),
                        scatter_add(table, twice, 1, 1), index(table, {arange(rows), at}),
                        index(full({3, 3}, 1), {zeros_like(at), at})}) {
    const Function f = team.function({.inputs = {at}, .outputs = {y}});
    for (const int bad : {3, -1}) {
      check_error([&] { f({array<std::int32_t>({2}, {0, bad})}); },
                  {"subscript_rules_test.cpp", "index " + std::to_string(bad), "[0, 3)"});
    }
  }
}

TEST_CASE("indexing each row by its own number takes along the other axis") {
  const Expr x = input<float>("x", {rows, 3});
  std::ostringstream graph;
  graph << index(x, {arange(rows), input<std::int32_t>("j", {rows})});
  CHECK(graph.str().find("rows * 3") == std::string::npos);
  CHECK(graph.str().find("axis 1) : f32[rows, 1, 1]") != std::string::npos);
}

TEST_CASE(
    "the second derivative of max pooling goes to the first of equals, and never to padding") {
  Team team = team_of(1);
  const Expr x = input<float>("x", {1, 1, 2, 2});
  const Expr dy = input<float>("dy", {1, 1, 3, 3});
  const Expr dx = grad(sum(max_pool2d(x, 2, {.stride = 1, .padding = 1}) * dy), x);
  const Expr score = sum(flatten(dx) * arange(4, DType::f32));
  const Function f = team.function({.inputs = {x, dy}, .outputs = {grad(score, dy)}});
  check_near(f({array<float>({1, 1, 2, 2}, {-INFINITY, -1, -1, -1}), ones<float>({1, 1, 3, 3})})[0],
             {0, 1, 1, 2, 1, 1, 2, 2, 3});
}

TEST_CASE("einsum, scatters and rearrangements refuse mistakes, and name the line") {
  constexpr std::int64_t huge = std::numeric_limits<std::int64_t>::max();
  const Expr x = input<float>("x", {2, 3});
  const Expr at = input<std::int32_t>("at", {2, 1});
  check_error([&] { einsum("ij,jk", {x, x}); }, {here(), "einsum", "'j' has the extent 2", "3"});
  CHECK_REFUSED(einsum("ij,jk", {x}), "2 operands, not 1");
  CHECK_REFUSED(einsum("", {}), "1 operand, not 0");
  CHECK_REFUSED(einsum("i", {x}), "one letter for each axis");
  CHECK_REFUSED(einsum("ijk...", {x}), "one letter for each axis");
  CHECK_REFUSED(einsum("i.j", {x}), "only letters");
  CHECK_REFUSED(einsum("ij->k", {x}), "'k' must be in an operand");
  CHECK_REFUSED(einsum("ij->ii", {x}), "only once");
  CHECK_REFUSED(einsum("ij,ik", {x, at}), "cast one");
  check_error([&] { scatter(x, x, 1, 1); }, {here(), "scatter", "must be integers"});
  CHECK_REFUSED(scatter(x, at, at, 1), "cast one");
  CHECK_REFUSED(scatter(x, flatten(at), 1, 1), "equally many axes");
  CHECK_REFUSED(scatter_add(x, at, x, 1), "does not broadcast");
  CHECK_REFUSED(scatter_add(x > 0, at, true, 1), "needs numbers");
  CHECK_REFUSED(bincount(at, -1), "negative");
  CHECK_REFUSED(index(x, {at, at, at}), "not 3");
  CHECK_REFUSED(split(x, 2, 1), "2 equal parts");
  CHECK_REFUSED(split(x, 0), "number of parts");
  CHECK_REFUSED(flip(x, {1, -1}), "twice");
  CHECK_REFUSED(tile(x, {-1}), "negative");
  CHECK_THROWS_AS(tile(x, {huge}), Error);
  CHECK_REFUSED(tril(flatten(x)), "a matrix");
  CHECK_REFUSED(pad(x, {{0, 0}, {huge, huge}}, PadMode::reflect), "too large");
  CHECK_REFUSED(pad(arange(0), {{1, 1}}, PadMode::replicate), "may not be empty");
  CHECK(roll(x, -huge - 1, 1).dims() == x.dims());
}

}  // namespace tutti::test
