// Your own C++ as an op: which number below 100,000 takes the most Collatz steps to reach 1?
#include <cstdint>
#include <numeric>

#include "check.hpp"

int main() {
  // A kernel is registered before the fork, and then runs on each worker's rows.
  const tt::Kernel collatz = tt::kernel("collatz", [](tt::KernelCall& call) {
    const auto starts = call.input(0).values<std::int64_t>();
    const auto steps = call.output(0).values<int>();
    for (std::size_t i = 0; i < starts.size(); ++i) {
      for (auto n = starts[i]; n > 1; n = n % 2 == 0 ? n / 2 : 3 * n + 1) ++steps[i];
    }
  });
  tt::Team team = tt::fork();

  auto start = tt::input<std::int64_t>("start", {tt::rows});
  auto steps = collatz({start}, {tt::DType::i32, {tt::rows}});
  auto most = max(steps);  // over all workers' rows, and usable in further ops
  auto winner = max(where(equal(steps, most), start, 0));
  auto search = team.function({.inputs = {start}, .outputs = {winner, most}});

  tt::Array starts = team.data<std::int64_t>({100'000});
  const auto values = starts.values<std::int64_t>();
  std::iota(values.begin(), values.end(), 0);
  const auto found = search({starts});
  check(found[0].item<int>() == 77'031 && found[1].item<int>() == 350, "77031 takes 350 steps");
}
