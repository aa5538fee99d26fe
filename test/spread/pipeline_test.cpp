// Pipelines, against the same model without its markers.
#include <unistd.h>

#include <csignal>

#include "test/spread/training.hpp"

namespace tutti::test {
namespace {

const Kernel dies_on_nan = kernel(
    "dies_on_nan",
    [](KernelCall& call) {
      if (std::isnan(call.input(0).values<double>().back())) kill(getpid(), SIGKILL);
      call.output(0) = call.input(0);
    },
    [](const auto&, const auto&, const auto& gradients) { return gradients; });

// Four layers, with dropout, values that skip stages, tied weights and a penalty on all weights.
Losses layered(int stages) {
  return [=](const nn::Module& net, const Expr& x) {
    const auto cut = [&](int layer, const Expr& y) {
      return layer * stages % 4 == 0 ? end_stage(y) : y;
    };
    const Expr first = tanh(linear(net["fc1"], x, 6));
    Expr y = dropout(net, tanh(linear(net["fc2"], cut(1, first), 6)), 0.2);
    y = tanh(linear(net["tied"], linear(net["fc3"], cut(2, y), 6), 6));
    y = linear(net["fc4"], linear(net["tied"], cut(3, y), 6) + first * x, 2);
    Expr loss = mean(square(y));
    for (const Shared& weights : net.parameters()) loss = loss + 0.01 * sum(square(weights));
    return loss;
  };
}

}  // namespace

TEST_CASE("a pipeline trains as one worker does, for any stages, replicas and slices") {
  const Shape batches{23, 3, 1};
  const Doubles want = on_reference(layered(1), batches);
  for (const auto& [stages, workers, slices] :
       {std::array{2, 2, 1}, {2, 2, 7}, {4, 4, 5}, {2, 4, 3}, {4, 1, 2}, {2, 6, 30}}) {
    INFO(stages, " stages, ", workers, " workers, ", slices, " slices");
    Team team = team_of(workers);
    CHECK(near(Training(team, layered(stages)).run(batches, slices), want, 1e-10));
  }
  Team team = tutti::fork({.workers = 4, .device = DeviceKind::reference});
  CHECK(near(Training(team, layered(4)).run(batches, 3), want, 1e-10));
}

TEST_CASE("a pipeline may hold batch norm, experts and second derivatives") {
  const auto model = [](bool marked, bool normed) -> Losses {
    return [=](const nn::Module& net, const Expr& x) {
      Expr y = tanh(linear(net["fc1"], x, 4, false));
      if (normed) y = batch_norm(net["bn"], y);
      const auto expert = [](const nn::Module& own, const Expr& h) {
        return tanh(linear(own, h, 3));
      };
      y = mixture(net["moe"], marked ? end_stage(y) : y, expert, {.experts = 3, .top_k = 2}).output;
      return normed ? square(y) : square(grad(sum(y), x));
    };
  };
  for (const bool normed : {true, false}) {
    Team team = team_of(4);
    CHECK(near(Training(team, model(true, normed)).run({13, 3}, normed ? 1 : 4),
               on_reference(model(false, normed), {13, 3}), 1e-9));
  }
}

TEST_CASE("each stage holds only its own variables and their state") {
  Team team = team_of(8);
  const Training training(team, layered(4));
  for (const bool trained : {false, true}) {
    for (const Shared& variable : training.variables()) {
      INFO(variable.name());
      if (!variable.name().starts_with("fc")) continue;
      const int stage = variable.name()[2] - '1';
      CHECK(holders_of(team, variable) == std::vector{stage, stage + 4});
    }
    if (!trained) training.run({16}, 2);
  }
}

TEST_CASE("a pipeline gives outputs of every kind, from any stage") {
  const Expr x = input<double>("x", {rows});
  const Expr middle = end_stage(x + 1) * 2;
  const Expr last = end_stage(middle) - x;
  const FunctionSpec spec{
      .inputs = {x},
      .outputs = {last, middle, middle, cumsum(last, 0), max(middle), {sum(last), Reduce::sum}}};
  Team team = team_of(6);
  const Function f = team.function(spec);
  const Array xs = array<double>({5}, {1, 2, 3, 4, 5});
  for (const auto& got : {f({xs}), f({team.data(xs)}, {.slices = 2}), f.solo({xs}),
                          f({xs}, {.batch = Shape{0, 1, 2, 3, 4}, .slices = 3})}) {
    check_near(got[0], {3, 4, 5, 6, 7});
    check_near(got[1], {4, 6, 8, 10, 12});
    check_near(got[2], {4, 6, 8, 10, 12});
    check_near(got[3], {3, 7, 12, 18, 25});
    check_near(got[4], {12});
    check_near(got[5], {25});
  }
  check_near(f({zeros<double>({0})}, {.slices = 2, .outputs = {5}})[0], {0});

  CHECK_REFUSED(team_of(4).function(spec), "3 stages, so it needs a multiple of 3 workers");
  CHECK_REFUSED(team.function({.inputs = {x}, .outputs = {end_stage(grad(sum(x), x))}}),
                "after a gradient");
  const Shared scattered = shared("scattered", xs, {rows});
  CHECK_REFUSED(team.function({.outputs = {end_stage(scattered)}}), "pass those rows as an input");
}

TEST_CASE("a checkpoint from one arrangement resumes on any other") {
  const Doubles want = on_reference(layered(1), {9, 9, 9});
  nn::Checkpoint checkpoint;
  Doubles got;
  for (int done = 0; const auto& [stages, workers] : {std::array{4, 4}, {1, 3}, {2, 4}}) {
    Team team = team_of(workers);
    const Training training(team, layered(stages));
    if (done > 0) nn::restore(team, training.variables(), checkpoint);
    training.step.set_finished_calls(done++);
    got = training.run({9}, 2);
    checkpoint = nn::capture(team, training.variables());
  }
  CHECK(near(got, {want.begin() + 2, want.end()}, 1e-10));
}

TEST_CASE("the death of a middle stage is WorkerLost, and its replica's copy replaces its own") {
  const Losses model = [](const nn::Module& net, const Expr& x) {
    const Expr y = linear(net["fc2"], end_stage(linear(net["fc1"], x, 3)), 3);
    return square(linear(net["fc3"], end_stage(dies_on_nan({y}, {y.dtype(), y.dims()})), 3));
  };
  Team team = team_of(6);
  const Training training(team, model);
  const Doubles first = training.run({8}, 4);
  Array xs = random_array({8, 6}, 0);
  xs.values<double>()[12] = NAN;
  try {
    training.step({xs}, {.slices = 4});
    FAIL("it did not throw");
  } catch (const WorkerLost& lost) {
    CHECK(lost.rank() == 1);
  }
  team.restart();
  Doubles got = training.run({8}, 4);
  got.insert(got.begin(), first[0]);
  CHECK(near(got, on_reference(model, {8, 8}), 1e-10));
}

}  // namespace tutti::test
