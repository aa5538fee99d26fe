// Checkpoints, gradient transforms and schedules.
#include <numbers>

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

namespace tutti::test {

TEST_CASE("a checkpoint restores copied, differing and sliced variables on any team") {
  const Scratch folder;
  const Shared same = shared("same", zeros<float>({2}));
  const Shared own = shared("own/with/slashes", scalar<std::int64_t>(0));
  const Shared sliced = shared("sliced", zeros<double>({0}), {rows});
  const std::vector variables{same, own, sliced};
  {
    Team team = tutti::fork({.workers = 3});
    team.broadcast(same, array<float>({2}, {1, NAN}));
    team.set(own, scalar<std::int64_t>(7), 2);
    team.scatter(sliced, array<double>({4}, {1, 2, 3, 4}));
    nn::Checkpoint checkpoint = nn::capture(team, variables);
    CHECK(checkpoint.variables["same"].size() == 1);
    checkpoint.notes = {{"step", "12"}, {"empty", ""}};
    nn::save_checkpoint(folder / "run", checkpoint);
  }
  nn::Checkpoint checkpoint = nn::load_checkpoint(folder / "run");
  CHECK(checkpoint.notes == std::map<std::string, std::string>{{"step", "12"}, {"empty", ""}});
  for (const int workers : {3, 2}) {
    Team team = tutti::fork({.workers = workers});
    if (workers == 2) {
      check_error([&] { nn::restore(team, variables, checkpoint); }, {"own/with", "3 workers"});
      checkpoint.variables["own/with/slashes"] = {scalar<std::int64_t>(7)};
    }
    check_error([&] { nn::restore(team, {same, own}, checkpoint); }, {"sliced", "lacks"});
    check_error([&] { nn::restore(team, {same, own, shared("sliced", scalar(0.0))}, checkpoint); },
                {"f64[4]"});
    check_near(team.get(same), {0, 0});
    nn::restore(team, variables, checkpoint);
    check_near(team.get(same, 1), {1, NAN});
    check_near(team.gather(own), workers == 3 ? Doubles{0, 0, 7} : Doubles{7, 7});
    check_near(team.get(sliced), {1, 2, 3, 4});
  }
}

TEST_CASE("other archives, and newer versions, are not taken for checkpoints") {
  const Scratch folder;
  save_npz(folder / "weights", {{"w", ones<float>({1})}});
  check_error([&] { nn::load_checkpoint(folder / "weights"); }, {"not a checkpoint"});
  save_npz(folder / "newer", {{"tutti-checkpoint", scalar<std::int64_t>(2)}});
  check_error([&] { nn::load_checkpoint(folder / "newer"); }, {"version 2", "newer tutti"});
}

TEST_CASE("clipping scales by the joint norm, and weight decay adds the weights") {
  Team team = tutti::fork({.workers = 2});
  const Shared w = shared("w", array<float>({2}, {10, 20}));
  const Expr a = input<float>("a", {2});
  const Expr b = input<float>("b", {});
  const auto clipped = nn::clip_by_global_norm({a, b}, 6.5);
  const auto f =
      team.function({.inputs = {a, b},
                     .outputs = {clipped[0], clipped[1], nn::add_weight_decay({a}, {w}, 0.1)[0]}});
  const auto large = f({array<float>({2}, {3, 4}), 12});
  check_near(large[0], {1.5, 2});
  check_near(large[1], {6});
  check_near(large[2], {4, 6});
  check_near(f({array<float>({2}, {3, 4}), 0})[0], {3, 4});
  check_near(f({array<float>({2}, {3e30, 4e30}), 0})[0], {3.9, 5.2});
}

TEST_CASE("schedules") {
  const auto first = [](const nn::Schedule& schedule) {
    return array<double>({5}, {schedule(0), schedule(1), schedule(2), schedule(3), schedule(4)});
  };
  check_near(first(nn::step_decay(2, 0.5, 2)), {2, 2, 1, 1, 0.5});
  check_near(first(nn::cosine_decay(2, 4)),
             {2, 1 + 1 / std::numbers::sqrt2, 1, 1 - 1 / std::numbers::sqrt2, 0});
  check_near(first(nn::warmed_up(nn::step_decay(3, 1, 1), 3)), {1, 2, 3, 3, 3});
}

}  // namespace tutti::test
