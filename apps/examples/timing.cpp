// What the team gains: the loss and gradient of a 784-800-800-10 network on 10,000 rows.
#include <chrono>

#include "check.hpp"

// Times the second call, since the first also compiles.
std::vector<tt::Array> timed(const char* name, const auto& call) {
  call();
  const auto start = std::chrono::steady_clock::now();
  std::vector<tt::Array> results = call();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << name << ": " << time.count() << " s\n";
  return results;
}

int main() {
  tt::Team team = tt::fork();
  auto x = tt::input<float>("x", {tt::rows, 784});
  auto y = tt::input<int>("y", {tt::rows});
  const tt::nn::Module net;
  auto hidden = relu(linear(net["fc2"], relu(linear(net["fc1"], x, 800)), 800));
  auto loss = mean(cross_entropy(linear(net["fc3"], hidden, 10), y));
  std::vector<tt::Expr> flat;
  for (const tt::Expr& gradient : grad(loss, net.parameters())) flat.push_back(flatten(gradient));
  auto f = team.function({.inputs = {x, y}, .outputs = {loss, concatenate(flat)}});

  const tt::Array xs = tt::nn::uniform_init(1)({10'000, 784}, 1);
  tt::Array ys = tt::zeros<int>({10'000});
  for (int row = 0; int& label : ys.values<int>()) label = row++ % 7;
  const tt::Arguments shared{team.data(xs), team.data(ys)};

  std::cout << team.size() << " workers\n";
  const auto alone = timed("the master alone", [&] { return f.solo(shared); });
  const auto in_place = timed("the team, from shared memory", [&] { return f(shared); });
  const auto copied = timed("the team, from ordinary arrays", [&] { return f({xs, ys}); });

  check(nearly_equal(in_place[0], alone[0]) && nearly_equal(copied[0], alone[0]), "losses agree");
  // A sum of 10,000 terms in f32 depends on their order by more than a single rounding.
  check(nearly_equal(in_place[1], alone[1], 1e-4F) && nearly_equal(copied[1], alone[1], 1e-4F),
        "gradients agree");
}
