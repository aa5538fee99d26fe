// On the CPU each worker computes only its part of a large update.
#include "test/spread/training.hpp"

namespace tutti::test {

TEST_CASE("large updates are those of one worker") {
  const Losses model = [](const nn::Module& net, const Expr& x) {
    return square(linear(net["fc3"], tanh(linear(net["fc2"], linear(net["fc1"], x, 131), 127)), 2));
  };
  const Doubles want = on_reference(model, {7, 2});
  for (const int workers : {2, 3}) {
    Team team = team_of(workers);
    CHECK(near(Training(team, model).run({7, 2}, workers - 1), want, 1e-10));
  }
}

TEST_CASE("copies that differ, solo calls and vetoes keep their meaning for a large variable") {
  constexpr std::int64_t size = 20001;
  Team team = team_of(3);
  const Expr by = input<double>("by", {});
  const Shared v = shared("v", ones<double>({size}));
  const Function f = team.function(
      {.inputs = {by}, .outputs = {sum(v + by)}, .updates = {{v, v + by}}, .update_if = by > 0});
  const auto check_copies = [&](const Doubles& each) {
    for (int rank = 0; rank < 3; ++rank)
      CHECK(doubles(team.get(v, rank)) == Doubles(size, each[rank]));
  };
  check_near(f({1})[0], {2 * size});
  f({-1});
  f({1});
  check_copies({3, 3, 3});
  f.solo({1});
  f.solo({1});
  check_copies({5, 5, 5});
  team.broadcast(v, array<double>({size}, Doubles(size, 3)));
  team.set(v, array<double>({size}, Doubles(size, 5)), 0);
  CHECK_REFUSED(f.solo({1}), "differ");
  check_near(f({1})[0], {6 * size});
  check_copies({6, 4, 4});
  team.broadcast(v);
  f({1});
  team.all_reduce(v, Reduce::sum);
  f({1});
  check_copies({22, 22, 22});
}

}  // namespace tutti::test
