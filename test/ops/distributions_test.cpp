// Random integers: their frequencies, their independence of the split, and what they refuse.
#include <cmath>
#include <limits>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

TEST_CASE("random integers have their distributions, on any workers and slices") {
  constexpr int draws = 6000;
  const Expr x = input<float>("x", {rows});
  const Expr logits = log(constant(array<float>({5}, {0, 1, 0, 3, 0}))) + 500;
  const Expr dice = randint(-1, 2, {rows}, DType::i32);
  const Expr wide = randint(0, std::numeric_limits<std::int64_t>::max(), {rows});
  const Expr classes = categorical(expand_dims(x, 1) + logits);
  const FunctionSpec spec{.inputs = {x},
                          .outputs = {bincount(dice + 1, 3), bincount(remainder(wide, 2), 2),
                                      bincount(floor_divide(wide, std::int64_t{1} << 62), 2),
                                      bincount(classes, 5), dice, wide, classes}};
  const auto one = team_of(1, 5).function(spec)({zeros<float>({draws})});
  const auto three = team_of(3, 5).function(spec)({zeros<float>({draws})}, {.slices = 2});
  for (std::size_t i = 0; i < one.size(); ++i) CHECK(same(one[i], three[i]));
  check_near(one[0], {2000, 2000, 2000}, 0.08);
  check_near(one[1], {3000, 3000}, 0.06);
  check_near(one[2], {3000, 3000}, 0.06);
  check_near(one[3], {0, 1500, 0, 4500, 0}, 0.1);
}

TEST_CASE("random integers refuse what has no distribution") {
  CHECK_REFUSED(randint(3, 3, {2}), "low must be below high");
  CHECK_REFUSED(randint(0, 257, {2}, DType::u8), "does not fit u8");
  CHECK_REFUSED(randint(0, 2, {2}, DType::f32), "use cast");
  CHECK_REFUSED(randint(-2, std::numeric_limits<std::int64_t>::max(), {2}), "fewer than 2^63");
  Team team = team_of(2);
  const Expr x = input<float>("x", {rows, 2});
  const Function f = team.function({.inputs = {x}, .outputs = {categorical(x)}});
  for (const float bad : {NAN, INFINITY, -INFINITY})
    check_error([&] { f({array<float>({2, 2}, {0, 0, bad, bad})}); }, {"categorical", "NaN"});
}

}  // namespace tutti::test
