// GPUs fuse more than CPUs do. These graphs have values with many readers, views, norms and
// dropout.
#include <random>

#include "test/cuda/child.hpp"
#include "test/support/checks.hpp"

namespace tutti::test {
namespace {

constexpr std::int64_t side = 32;

struct Operands {
  Expr x = input<float>("x", {rows, side, side});
  Shared w = shared("w", random_array({side, side}, 1, DType::f32));
  Shared gain = shared("gain", random_array({side}, 2, DType::f32));

  Expr layer(const Expr& a) const { return matmul(a, w) * 0.2; }
};

// Returns the first output that differs between the two devices, or else "same".
std::string compared(const std::function<std::vector<Expr>(const Operands&)>& build) {
  return in_child([&]() -> std::string {
    const Operands operands;
    const std::vector<Expr> outputs = build(operands);
    std::vector<std::vector<Array>> results;
    for (const DeviceKind device : {DeviceKind::cpu, DeviceKind::cuda}) {
      Team team = tutti::fork({.workers = 2, .device = device});
      const Function f =
          team.function({.inputs = {operands.x}, .outputs = {outputs.begin(), outputs.end()}});
      results.push_back(f({random_array({3, side, side}, 3, DType::f32)}));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Doubles wanted = doubles(results[0][i]), got = doubles(results[1][i]);
      double error = 0, size = 1e-6;
      for (std::size_t e = 0; e < wanted.size(); ++e) {
        error += std::pow(got.at(e) - wanted[e], 2);
        size += std::pow(wanted[e], 2);
      }
      if (!(error < 1e-8 * size)) return "output " + std::to_string(i);
    }
    return "same";
  });
}

Expr flipped(const Expr& a) { return transpose(a, {0, 2, 1}); }

TEST_CASE("a value is computed again through a transpose") {
  CHECK(compared([](const Operands& o) -> std::vector<Expr> {
          const Expr b = tanh(flipped(o.x + 2));
          return {o.layer(o.layer(b * o.x) * b + o.x) * b + o.x};
        }) == "same");
}

TEST_CASE("a dropout has one reader before a collective, and one after it") {
  CHECK(compared([](const Operands& o) -> std::vector<Expr> {
          const Expr d = dropout(o.layer(o.x), 0.3);
          return {d - mean(o.x, 0), mean(d * o.x, 0)};
        }) == "same");
}

Expr random_op(const Operands& o, unsigned which, const Expr& a, const Expr& b) {
  switch (which % 10) {
    case 0: return tanh(a) * b;
    case 1: return a * o.gain + b;
    case 2: return o.layer(a) + o.gain;
    case 3: return layer_norm(a + b) * o.gain;
    case 4: return rms_norm(a) + b;
    case 5: return dropout(a, 0.3) + b;
    case 6: return sigmoid(flipped(a)) * b;
    case 7: return concatenate({-slice(a, 2, side / 2, side), slice(a, 2, 0, side / 2)}, 2) * b;
    case 8: return a - mean(b, {0, 1});
    default: return o.layer(a * b);
  }
}

TEST_CASE("random graphs and their gradients match the CPU's") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const std::string outcome = compared([&](const Operands& o) -> std::vector<Expr> {
      std::mt19937 random(seed);
      std::vector<Expr> values{o.x, o.layer(o.x) * o.gain};
      const auto any = [&] { return values[random() % values.size()]; };
      for (int i = 0; i < 7; ++i) {
        const Expr other = any();
        values.push_back(random_op(o, random(), values.back(), other));
      }
      const Expr loss = mean(values.back() * o.x) + mean(tanh(o.layer(any())) * o.gain);
      return {loss, grad(loss, o.w), grad(loss, o.gain), any()};
    });
    CHECK(outcome == "same");
  }
}

}  // namespace
}  // namespace tutti::test
