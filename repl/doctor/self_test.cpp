#include "repl/doctor/self_test.hpp"

#include <cmath>

#include "core/message.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {

void self_test(DeviceKind device) {
  constexpr int samples = 7;  // An odd number gives the workers unequal shares.
  constexpr int features = 5;
  std::vector<float> data(samples * features);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = std::sin(static_cast<float>(i));

  // The step subtracts from weights of 1 the gradient of mean((x w)²), which is mean(2 (x w) x).
  std::vector<double> expected(features, 1);
  for (int row = 0; row < samples; ++row) {
    double product = 0;
    for (int j = 0; j < features; ++j) product += data[row * features + j];
    for (int j = 0; j < features; ++j)
      expected[j] -= 2 * product * data[row * features + j] / samples;
  }

  Team team = tutti::fork({.workers = 2, .device = device, .timeout = std::chrono::minutes(2)});
  const Expr x = input<float>("x", {rows, features});
  const Shared w = shared("w", ones<float>({features}));
  team.function({.inputs = {x}, .updates = {{w, w - grad(mean(square(matmul(x, w))), w)}}})(
      {array<float>({samples, features}, data)});
  team.all_reduce(w, Reduce::sum);
  for (int rank = 0; rank < team.size(); ++rank) {
    for (int j = 0; const float got : team.get(w, rank).values<float>()) {
      const double wanted = team.size() * expected[j++];
      if (std::abs(got - wanted) <= 1e-4 * team.size()) continue;
      fail("rank ", rank, " computed ", got, " in place of ", wanted,
           "; try another machine or build, and report this as a bug in tutti");
    }
  }
}

}  // namespace tutti::detail
