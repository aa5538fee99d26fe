// Updates that are large enough to overwrite their variables. The reference device never does that.
#include <tutti/nn.hpp>

#include "test/team/updates.hpp"

namespace tutti::test {
namespace {

constexpr std::int64_t side = 150;  // A square of this is over the limit, and fits no block evenly.

Shared square_of(const char* name, int seed, DType dtype = DType::f64) {
  return shared(name, random_array({side, side}, seed, dtype));
}

}  // namespace

TEST_CASE("every optimizer's update gives the reference device's answer") {
  for (const auto optimizer : {+[] { return nn::nesterov(); }, +[] { return nn::adam(); },
                               +[] { return nn::adadelta(); }}) {
    const Shared w = square_of("w", 1);
    const Expr x = input<double>("x", {rows, side});
    const Expr loss = mean(square(tanh(matmul(x, w) / 10) - 1));
    const auto slopes = nn::clip_by_global_norm(nn::gradients(loss, {w}), 0.01);
    check_updates({.inputs = {x},
                   .outputs = {loss},
                   .updates = optimizer().apply({w}, nn::add_weight_decay(slopes, {w}, 0.1), 0.1)},
                  {random_array({7, side}, 2)});
  }
}

TEST_CASE("an update reads the values from before the call, wherever they lie") {
  const Shared a = square_of("a", 1);
  const Shared b = square_of("b", 2);
  const Shared line = shared("line", random_array({side}, 3));
  const Shared narrow = square_of("narrow", 4, DType::f32);
  const Shared wide = shared("wide", random_array({3, 2, 9001}, 5));
  const Shared pair = shared("pair", random_array({2, 1}, 6));
  const Expr x = input<double>("x", {rows});
  const Expr m = mean(x);
  const std::vector<std::vector<Update>> cases{
      {{a, a * m + line}, {line, line + 1}},
      {{a, a + transpose(a) * m}},
      {{a, a + transpose(b) * m}, {b, b * 2}},
      {{a, b + m}, {b, a - m}},
      {{a, b}, {b, b + m}},
      {{a, a + b * m}, {b, b - a * m}},
      {{a, a - b * m}, {b, zeros_like(b)}},
      {{b, b * 0.9 + a * 0.1}, {a, a - m}},
      {{a, a - sum(a) * m}, {line, sum(a, 0)}},
      {{a, a + slice(a, 0, 3, 4) * m}},
      {{a, a * m}, {narrow, narrow + cast(a * m, DType::f32)}},
      {{wide, wide * pair + m}},
      {{a, reshape(reshape(a, {side * side}) * m, {side, side})}}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(i);
    check_updates({.inputs = {x}, .outputs = {sum(a) + m}, .updates = cases[i]},
                  {random_array({5}, 7)}, i == 10 ? 1e-6 : 1e-11);
  }
}

TEST_CASE("a call that is not wanted, or that fails, overwrites nothing") {
  Team team = team_of(3);
  const Shared w = shared("w", ones<double>({side, side}));
  const Expr x = input<std::int64_t>("x", {rows});
  const Expr total = sum(take(constant(array<double>({2}, {-1, 2})), x, 0));
  const Function f =
      team.function({.inputs = {x}, .updates = {{w, w + total}}, .update_if = total > 0});
  f({array<std::int64_t>({3}, {0, 0, 0})});
  CHECK_REFUSED(f({array<std::int64_t>({3}, {1, 1, 2})}), "2");
  f({array<std::int64_t>({3}, {1, 1, 0})});
  CHECK(doubles(team.gather(w)) == Doubles(team.size() * side * side, 4));
}

TEST_CASE("copies that were one part when each worker updates its own") {
  Team team = team_of(3);
  const Shared w = shared("w", ones<double>({side, side}));
  const Expr x = input<double>("x", {rows});
  const Function together = team.function({.inputs = {x}, .updates = {{w, w + sum(x)}}});
  const Function apart =
      team.function({.inputs = {x}, .updates = {{w, w + sum(x), Scope::worker}}});
  const Array own = array<double>({3}, {1, 2, 3});
  for (const Function& f : {together, apart, apart, together}) f({own});
  for (int rank = 0; rank < 3; ++rank)
    CHECK(doubles(team.get(w, rank)) == Doubles(side * side, 13 + 2 * (rank + 1)));
  team.all_reduce(w, Reduce::max);
  together({own});
  CHECK(doubles(team.gather(w)) == Doubles(3 * side * side, 25));
}

TEST_CASE("stages update their own weights, beside a batch's rows that are written back") {
  const Shared first = square_of("first", 1);
  const Shared second = square_of("second", 2);
  const Expr x = input<double>("x", {rows, side});
  const Expr staged = mean(square(matmul(end_stage(tanh(matmul(x, first))), second)));
  check_updates({.inputs = {x}, .updates = nn::momentum().minimize(staged, {first, second}, 1e-3)},
                {random_array({8, side}, 3)}, 1e-11, {2, 4});

  const Shared state = shared("state", random_array({9, side}, 4), {rows, side});
  const Expr next = tanh(matmul(state, first));
  check_updates({.updates = {{state, next}, {first, first - grad(mean(next), first)}}}, {}, 1e-11,
                {1, 3}, std::vector<std::int64_t>{7, 0, 3, 4});
}

}  // namespace tutti::test
