// Gradient accumulation: four calls add up gradients on each worker, and then one
// all-reduce makes an Adam step. Each worker has its own batches, padded to their own length.
#include <cstdint>
#include <random>
#include <vector>

#include "check.hpp"

namespace {

constexpr int batches = 4, batch_rows = 8, steps = 5, readers = 3;

// Returns tokens, [longest, 8], with -1 after a row's end, and labels. A row's label is its first
// token's last digit.
std::vector<tt::Array> make_batch(int seed) {
  std::mt19937 random(seed);
  const int longest = 5 + seed % 7;
  tt::Array tokens = tt::zeros<int>({longest, batch_rows});
  tt::Array labels = tt::zeros<int>({batch_rows});
  for (int row = 0; row < batch_rows; ++row) {
    const int length = longest - static_cast<int>(random() % 4);
    for (int t = 0; t < longest; ++t) {
      tokens.values<int>()[t * batch_rows + row] =
          t < length ? static_cast<int>(random() % 200) : -1;
    }
    labels.values<int>()[row] = tokens.values<int>()[row] % 10;
  }
  return {tokens, labels};
}

// Every step reads `readers` times `batches` batches, however many workers share them.
// Returns each batch's loss.
tt::Array train(int workers) {
  tt::Team team = tt::fork({.workers = workers});
  // An axis with a name may have another length on each worker, and at each call.
  auto tokens =
      tt::shared("tokens", tt::zeros<int>({1, batch_rows}), {tt::Dim("steps"), batch_rows});
  auto labels = tt::shared("labels", tt::zeros<int>({batch_rows}));

  const tt::nn::Module net;
  auto states = lstm(net["lstm"], embedding(net["embed"], maximum(tokens, 0), 200, 100), 100);
  auto logits = linear(net["fc1"], tt::nn::last_state(states, sum(tokens >= 0, 0)), 10);
  auto loss = sum(cross_entropy(logits, labels));

  const std::vector<tt::Shared> parameters = net.parameters();
  const std::vector<tt::Expr> gradients = grad(loss, parameters);
  std::vector<tt::Shared> totals;
  std::vector<tt::Update> additions;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    auto zeros = tt::zeros<float>(team.shapes(parameters[i])[0]);
    auto total = totals.emplace_back(tt::shared(parameters[i].name() + ".total", zeros));
    additions.push_back({total, total + gradients[i], tt::Scope::worker});
  }
  auto accumulate = team.function({.outputs = {{loss, tt::Reduce::gather}}, .updates = additions});

  auto updates = tt::nn::adam().apply(parameters, {totals.begin(), totals.end()}, 1e-4);
  for (const tt::Shared& total : totals) updates.push_back({total, zeros_like(total)});
  auto update = team.function({.updates = updates});

  std::vector<float> log;
  for (int step = 0; step < steps; ++step) {
    for (int first = 0; first < readers * batches; first += workers) {
      for (int rank = 0; rank < workers; ++rank) {
        team.set({tokens, labels}, make_batch(first + rank), rank);
      }
      for (const float each : accumulate()[0].values<float>()) log.push_back(each);
    }
    team.all_reduce(totals, tt::Reduce::sum);
    update();
  }
  return tt::array({steps, -1}, log);
}

}  // namespace

int main() {
  const tt::Array losses = train(readers);
  std::cout << "the loss of each batch, a step a line:\n" << losses << '\n';
  check(nearly_equal(losses, train(1)), "three workers' losses are those of one");
  const auto first = losses.slice(0, 1).values<float>();
  const auto last = losses.slice(steps - 1, steps).values<float>();
  check(std::ranges::equal(last, first, std::less()), "every batch's loss fell");
}
