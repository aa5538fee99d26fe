// Short training runs of a model, to compare between teams.
#pragma once

#include <functional>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

// From f64[rows, 6] to a loss for each row, or one for all.
using Losses = std::function<Expr(const nn::Module& net, const Expr& x)>;

// Adam with clipping, which between them touch state, counters and the norm over all gradients.
struct Training {
  Training(Team& on, const Losses& model, nn::Sync sync = nn::Sync::global) : team(on) {
    const Expr x = input<double>("x", {rows, 6});
    const Expr loss = mean(model(net, x));
    const auto gradients =
        nn::clip_by_global_norm(nn::gradients(loss, net.parameters(), sync), 0.1);
    std::vector<Update> updates = optimizer.apply(net.parameters(), gradients, 0.01);
    for (const Update& update : net.updates(sync)) updates.push_back(update);
    const Output reported = sync == nn::Sync::global ? Output(loss) : Output(loss, Reduce::avg);
    step = team.function({.inputs = {x}, .outputs = {reported}, .updates = updates});
  }

  std::vector<Shared> variables() const {
    std::vector<Shared> all = net.variables();
    for (const Shared& state : optimizer.state()) all.push_back(state);
    return all;
  }

  // The losses of one step on each of these batch sizes, then every variable.
  Doubles run(const Shape& batches, int slices = 1) const {
    Doubles seen;
    for (const std::int64_t batch : batches) {
      const Array xs = random_array({batch, 6}, step.finished_calls());
      seen.push_back(step({xs}, {.slices = slices})[0].item<double>());
    }
    for (const auto& [name, copies] : nn::capture(team, variables()).variables) {
      CHECK(copies.size() == 1);
      for (const double value : doubles(copies[0])) seen.push_back(value);
    }
    return seen;
  }

  Team& team;
  nn::Module net{5};
  nn::Optimizer optimizer = nn::adam(0.9, 0.999, 1e-3);
  Function step;
};

inline Doubles on_reference(const Losses& model, const Shape& batches) {
  Team team = tutti::fork({.workers = 1, .device = DeviceKind::reference});
  return Training(team, model).run(batches);
}

inline std::vector<int> holders_of(Team& team, const Shared& variable) {
  std::vector<int> holders;
  for (int rank = 0; const Shape& shape : team.shapes(variable)) {
    if (shape != Shape{0}) holders.push_back(rank);
    ++rank;
  }
  return holders;
}

}  // namespace tutti::test
