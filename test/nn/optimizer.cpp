// Optimizers on the loss mean(w x)², whose gradient tells a batch from its micro-batches.
#include <numeric>

#include "test/support/checks.hpp"
#include "tutti/tutti.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

using Rows = std::vector<double>;
const Rows batch{0.1, 0.3, 0.8, 1.1, 1.5};
const Rows shares[] = {{0.1, 0.3, 0.8}, {1.1, 1.5}};
constexpr double rate = 0.1;
constexpr int steps = 4;

double gradient(double w, const Rows& x) {
  const double mean = std::reduce(x.begin(), x.end()) / static_cast<double>(x.size());
  return 2 * w * mean * mean;
}

// The same steps in plain arithmetic.
double descend(double decay, bool nesterov, const std::function<double(double)>& gradient_at) {
  double w = 1;
  double velocity = 0;
  for (int step = 0; step < steps; ++step) {
    const double g = gradient_at(w);
    velocity = decay * velocity + g;
    w -= rate * (nesterov ? g + decay * velocity : velocity);
  }
  return w;
}

}  // namespace

TEST_CASE("each rule, under each Sync, takes the steps of its formula") {
  Team team = tutti::fork({.workers = 2});
  const struct {
    nn::Optimizer optimizer;
    double decay;
    bool nesterov;
  } rules[] = {{nn::sgd(), 0, false}, {nn::momentum(), 0.9, false}, {nn::nesterov(0.5), 0.5, true}};
  const Expr x = input<double>("x", {rows});
  const Expr step_size = input<double>("rate", {});

  for (const auto& rule : rules) {
    CAPTURE(rule.decay);
    // Every variable is named "w", yet each must get state of its own.
    const auto copies_after = [&](nn::Sync sync) {
      const Shared w = shared("w", scalar(1.0));
      const auto updates = rule.optimizer.minimize(square(mean(w * x)), {w}, step_size, sync);
      auto step = team.function({.inputs = {x, step_size}, .updates = updates});
      for (int i = 0; i < steps; ++i) step({array({5}, batch), rate});
      return doubles(team.gather(w));
    };
    const auto on = [&](const Rows& part) {
      return descend(rule.decay, rule.nesterov, [&](double w) { return gradient(w, part); });
    };
    const double averaged = descend(rule.decay, rule.nesterov, [](double w) {
      return 0.6 * gradient(w, shares[0]) + 0.4 * gradient(w, shares[1]);
    });
    check_close(copies_after(nn::Sync::global), {on(batch), on(batch)}, 1e-12);
    check_close(copies_after(nn::Sync::average), {averaged, averaged}, 1e-12);
    check_close(copies_after(nn::Sync::local), {on(shares[0]), on(shares[1])}, 1e-12);
  }
}

TEST_CASE("two functions from one optimizer share its state") {
  Team team = tutti::fork({.workers = 1});
  const nn::Optimizer optimizer = nn::momentum(0.5);
  const Shared w = shared("w", scalar(0.F));
  team.function({.updates = optimizer.apply({w}, {constant(scalar(4.F))}, 1)})();
  team.function({.updates = nn::Optimizer(optimizer).minimize(w, {w}, 1)})();
  CHECK(team.get(w).item<float>() == -4 - (0.5 * 4 + 1));
}

TEST_CASE("misuse of an optimizer is refused") {
  const Shared w = shared("w", zeros<float>({2}));
  const Shared open = shared("open", zeros<float>({2}), {Dim("n")});
  const Expr wide_rate = input<double>("rate", {});
  const auto at = [](int line) { return "optimizer.cpp:" + std::to_string(line); };
  CHECK_REFUSED(nn::momentum(1), "[0, 1)");
  CHECK_REFUSED(nn::sgd().minimize(sum(w), {}, 0.1), "no parameters");
  CHECK_REFUSED(nn::sgd().minimize(w, {w}, 0.1), at(__LINE__).c_str());
  CHECK_REFUSED(nn::sgd().minimize(sum(w), {w}, wide_rate), at(__LINE__).c_str());
  CHECK_REFUSED(nn::sgd().apply({w}, {w, w}, 0.1), "one gradient for each");
  CHECK_REFUSED(nn::sgd().apply({w}, {sum(w)}, 0.1), "its gradient is");
  CHECK_REFUSED(nn::momentum().minimize(sum(open), {open}, 0.1), "fixed shape");
}
