// A GRU learns to recall the one marked number of a sequence. The length is a name, so it trains on
// short sequences and runs on long ones. Its cell is written once with `scan`, as any other cell
// would be, and checked against the library's own.
#include <random>

#include "check.hpp"

namespace {

constexpr int width = 16;

// Each step has a number and a mark. The target is the number at the step that is marked.
std::vector<tt::Array> make_sequences(int count, int steps, unsigned seed) {
  std::mt19937 random(seed);
  tt::Array sequences = tt::zeros<float>({count, steps, 2});
  tt::Array targets = tt::zeros<float>({count, 1});
  for (int n = 0, at = 0; n < count; ++n) {
    const int marked = std::uniform_int_distribution(0, steps - 1)(random);
    for (int t = 0; t < steps; ++t, at += 2) {
      const float number = std::uniform_real_distribution<float>(-1, 1)(random);
      sequences.values<float>()[at] = number;
      sequences.values<float>()[at + 1] = t == marked ? 1 : 0;
      if (t == marked) targets.values<float>()[n] = number;
    }
  }
  return {sequences, targets};
}

// The last state for inputs of [steps, N, 3 * width].
tt::Expr own_gru(const tt::Expr& inputs, const tt::Expr& weights) {
  const auto step = [&](const std::vector<tt::Expr>& carries, const std::vector<tt::Expr>& at) {
    const tt::Expr& h = carries[0];
    const auto x = split(at[0], 3, 1);
    const auto from_h = split(matmul(h, transpose(weights)), 3, 1);
    const tt::Expr reset = sigmoid(x[0] + from_h[0]);
    const tt::Expr keep = sigmoid(x[1] + from_h[1]);
    return tt::ScanStep{.carries = {keep * h + (1 - keep) * tanh(x[2] + reset * from_h[2])}};
  };
  return tt::scan(step, {tt::full({tt::rows, width}, 0)}, {inputs}).carries[0];
}

}  // namespace

int main() {
  tt::Team team = tt::fork({.workers = 2});
  auto x = tt::input<float>("x", {tt::rows, tt::Dim("steps"), 2});
  auto y = tt::input<float>("y", {tt::rows, 1});

  const tt::nn::Module net;
  auto inputs = linear(net["in"], transpose(x, {1, 0, 2}), 3 * width);
  auto weights = net.parameter("recurrent", {3 * width, width}, tt::nn::uniform_init(0.25));
  auto loss_of = [&](const tt::Expr& h) { return mean(square(linear(net["out"], h, 1) - y)); };
  auto loss = loss_of(recurrence(inputs, weights, tt::Cell::gru, {}).h);
  auto own_loss = loss_of(own_gru(inputs, weights));
  auto step = team.function(
      {.inputs = {x, y}, .updates = tt::nn::adam().minimize(loss, net.parameters(), 0.03)});
  auto test = team.function(
      {.inputs = {x, y}, .outputs = {loss, grad(loss, weights), grad(own_loss, weights)}});

  for (int i = 0; i < 300; ++i) step(make_sequences(32, 5 + i % 4 * 10, i));
  const auto results = test(make_sequences(64, 100, 1000));
  std::cout << "the squared error at 100 steps: " << results[0] << '\n';
  check(results[0].item<float>() < 0.03, "it recalls the number; a guess has an error of 1/3");
  check(nearly_equal(results[1], results[2], 1e-3F), "both cells have the same gradient");
}
