// Proximal policy optimization learns to balance a pole on a cart. The simulators are ordinary C++
// objects, and each lives on the worker that has its row. Usage: example_ppo [WORKERS [ROUNDS]]
#include <array>
#include <chrono>
#include <map>
#include <random>

#include "check.hpp"

namespace {

constexpr int carts = 64, horizon = 32;  // A round takes this many steps of each cart.

struct CartPole {
  // Pushes the cart for 20 ms, and returns whether the pole still stands. If not, it starts again.
  bool step(bool rightward) {
    constexpr int substeps = 100;
    constexpr double dt = 0.02 / substeps, gravity = 9.8, mass = 1.1, pole_mass = 0.1, arm = 0.5;
    auto& [x, speed, angle, spin] = state;
    for (int i = 0; i < substeps; ++i) {
      const double sine = std::sin(angle), cosine = std::cos(angle);
      const double push = ((rightward ? 10 : -10) + pole_mass * arm * spin * spin * sine) / mass;
      const double turn =
          (gravity * sine - cosine * push) / (arm * (4.0 / 3 - pole_mass * cosine * cosine / mass));
      x += dt * (speed += dt * (push - pole_mass * arm * turn * cosine / mass));
      angle += dt * (spin += dt * turn);
    }
    if (std::abs(x) < 2.4 && std::abs(angle) < 0.21) return true;
    for (double& each : state) each = std::uniform_real_distribution(-0.05, 0.05)(random);
    return false;
  }

  std::mt19937 random;
  std::array<double, 4> state{};
};

// A kernel runs once on each row in a call, so it may keep state.
void simulate(tt::KernelCall& call) {
  static std::map<std::int64_t, CartPole> simulators;
  float* seen = call.output(0).values<float>().data();
  float* stands = call.output(1).values<float>().data();
  for (std::int64_t row = call.first_row();
       const auto action : call.input(0).values<std::int64_t>()) {
    CartPole& cart = simulators.try_emplace(row, CartPole{std::mt19937(row)}).first->second;
    *stands++ = cart.step(action == 1) ? 1 : 0;
    seen = std::ranges::copy(cart.state, seen).out;
    ++row;
  }
}

tt::Expr perceptron(const tt::nn::Module& net, const tt::Expr& x, int outputs) {
  return linear(net["fc3"], tanh(linear(net["fc2"], tanh(linear(net["fc1"], x, 64)), 64)), outputs);
}

}  // namespace

int main(int argc, char** argv) {
  const tt::Kernel simulator = tt::kernel("simulate", simulate);
  tt::Team team = tt::fork({.workers = argc > 1 ? std::atoi(argv[1]) : 0});
  const int rounds = argc > 2 ? std::atoi(argv[2]) : 40;
  const tt::nn::Module net;
  const auto log_prob_of = [&](const tt::Expr& x, const tt::Expr& action) {
    return -cross_entropy(perceptron(net["actor"], x, 2), action);
  };
  const auto value_of = [&](const tt::Expr& x) {
    return 10 * squeeze(perceptron(net["critic"], x, 1), 1);
  };

  // One step of all carts. The reward is 1 while the pole stands.
  auto now = tt::shared("now", tt::zeros<float>({carts, 4}), {tt::rows, 4});
  auto chosen = categorical(perceptron(net["actor"], now, 2));
  auto after =
      simulator.apply({chosen}, {{tt::DType::f32, {tt::rows, 4}}, {tt::DType::f32, {tt::rows}}});
  auto td_error = after[1] * (1 + 0.99 * value_of(after[0])) - value_of(now);
  auto act = team.function(
      {.outputs = {now, chosen, log_prob_of(now, chosen), value_of(now), td_error, after[1]},
       .updates = {{now, after[0]}}});

  auto x = tt::input<float>("x", {tt::rows, 4});
  auto action = tt::input<std::int64_t>("action", {tt::rows});
  auto old_log_prob = tt::input<float>("log_prob", {tt::rows}),
       old_value = tt::input<float>("value", {tt::rows});
  auto advantage = tt::input<float>("advantage", {tt::rows});
  auto scaled = (advantage - mean(advantage)) / (sqrt(var(advantage)) + 1e-8);
  auto ratio = exp(log_prob_of(x, action) - old_log_prob);
  auto loss = mean(0.5 * square(value_of(x) - old_value - advantage) -
                   minimum(ratio * scaled, clip(ratio, 0.8, 1.2) * scaled));
  auto learn = team.function({.inputs = {x, action, old_log_prob, old_value, advantage},
                              .updates = tt::nn::adam().minimize(loss, net.parameters(), 0.002)});

  constexpr std::int64_t count = std::int64_t{carts} * horizon;
  std::vector<tt::Array> record{team.data<float>({count, 4}), team.data<std::int64_t>({count})};
  while (record.size() < 6) record.push_back(team.data<float>({count}));
  const std::vector<tt::Array> samples(record.begin(), record.end() - 1);
  tt::nn::Batches batches(samples, {.size = 512});
  std::vector<std::int64_t> falls;
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t round = 0, step = 0; round < rounds; ++round) {
    for (std::int64_t at = 0; at < count; at += carts) {
      const std::vector<tt::Array> got = act();
      std::ranges::copy(got[1].values<std::int64_t>(), &record[1].values<std::int64_t>()[at]);
      for (const int i : {0, 2, 3, 4, 5})
        std::ranges::copy(got[i].values<float>(),
                          record[i].slice(at, count).values<float>().begin());
    }
    // Generalized advantage estimation adds to each TD error those that follow it, until a fall.
    const auto sums = record[4].values<float>(), stood = record[5].values<float>();
    for (std::int64_t at = count - carts - 1; at >= 0; --at)
      sums[at] += 0.99F * 0.95F * stood[at] * sums[at + carts];
    while (step < (round + 1) * 4 * batches.per_epoch())
      learn(samples, {.batch = batches.at(step++)});
    falls.push_back(std::ranges::count(stood, 0));
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << static_cast<double>(rounds * count) / time.count() << " steps a second\n";
  if (rounds >= 40)
    check(falls.back() * 5 < falls.front(), "the poles fall a fifth as often as at first");
}
