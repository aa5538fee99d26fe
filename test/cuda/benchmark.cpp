// A short benchmark of the GPUs, for scripts/gpu-check. An argument divides the sizes.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <tutti/tutti.hpp>

namespace tt = tutti;

namespace {

tt::Array noise(tt::Shape shape) {
  tt::Array array = tt::zeros<float>(std::move(shape));
  std::minstd_rand engine(1);
  std::uniform_real_distribution<float> draw(-0.03F, 0.03F);
  for (float& value : array.values<float>()) value = draw(engine);
  return array;
}

// Prints `amount` over the median time of `body`, once it is compiled and recorded.
void measure(const std::string& what, double amount, const char* unit, const auto& body) {
  using Clock = std::chrono::steady_clock;
  for (int turn = 0; turn < 4; ++turn) body();
  std::vector<double> seconds;
  for (const auto end = Clock::now() + std::chrono::milliseconds(500); Clock::now() < end;) {
    const auto start = Clock::now();
    body();
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  std::printf("%-60s %10.3f ms %12.1f %s\n", what.c_str(), median * 1e3, amount / median, unit);
}

void kernels(tt::Team& team, std::int64_t n) {
  const auto a = tt::shared("a", noise({n, n}));
  const auto b = tt::shared("b", noise({n, n}));
  const auto row = tt::shared("row", noise({n}));
  const auto out = tt::shared("out", noise({n, n}));
  const double gigabytes = 4e-9 * n * n;
  const auto time = [&](const std::string& what, double amount, const char* unit,
                        const tt::Shared& variable, const tt::Expr& value) {
    const auto f = team.function({.updates = {{variable, value}}});
    measure(what + ", n = " + std::to_string(n), amount, unit, [&] { f(); });
  };
  time("a call that updates [n]", 1, "calls/s", row, row * 0.5);
  time("tanh(a * b + a) on [n, n]", 3 * gigabytes, "GB/s", out, tanh(a * b + a));
  time("transpose of [n, n]", 2 * gigabytes, "GB/s", out, transpose(a));
  time("sum of [n, n] along axis 0", gigabytes, "GB/s", row, sum(a, 0));
  time("sum of [n, n] along axis 1", gigabytes, "GB/s", row, sum(a, 1));
  time("log_softmax of [n, n]", 2 * gigabytes, "GB/s", out, log_softmax(a, 1));
  time("matmul of [n, n]", 2e-9 * n * n * n, "GFLOP/s", out, matmul(a, b));
}

void team_work(tt::Team& team, std::int64_t n) {
  const std::string workers =
      ", n = " + std::to_string(n) + ", workers = " + std::to_string(team.size());
  const auto x = tt::input<float>("x", {tt::rows, n});
  const tt::Array batch = team.data(noise({2 * n, n}));
  const auto total = team.function({.inputs = {x}, .outputs = {sum(x)}});
  measure("input of [2n, n]" + workers, 8e-9 * n * n, "GB/s", [&] { total({batch}); });

  const std::vector weights{tt::shared("w0", noise({n, n})), tt::shared("w1", noise({n, n}))};
  measure("all_reduce of 2 x [n, n]" + workers, 8e-9 * n * n, "GB/s",
          [&] { team.all_reduce(weights); });

  const auto loss = mean(square(matmul(relu(matmul(x, weights[0])), weights[1]) - x));
  const auto slopes = grad(loss, weights);
  const auto step = team.function({.inputs = {x},
                                   .outputs = {loss},
                                   .updates = {{weights[0], weights[0] - 0.01 * slopes[0]},
                                               {weights[1], weights[1] - 0.01 * slopes[1]}}});
  measure("SGD step of two layers on [2n, n]" + workers, 2.0 * n, "rows/s", [&] { step({batch}); });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::int64_t n = 8192 / std::clamp(argc > 1 ? std::atoi(argv[1]) : 1, 1, 1024);
  {
    tt::Team one = tt::fork({.workers = 1, .device = tt::DeviceKind::cuda});
    kernels(one, n);
    team_work(one, n / 2);
  }
  tt::Team all = tt::fork({.device = tt::DeviceKind::cuda});
  if (all.size() > 1) team_work(all, n / 2);
} catch (const tt::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
