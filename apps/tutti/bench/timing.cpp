#include "bench/timing.hpp"

#include <algorithm>
#include <vector>

#include "hosts.hpp"
#include "stopwatch.hpp"

namespace tutti::app::bench {

Timing time_repeats(Budget budget, const std::function<void()>& body,
                    const std::function<void()>& prepare) {
  constexpr std::size_t fewest = 3, most = 10'000'000;
  std::vector<double> times;
  const auto repeat = [&](std::size_t count) {
    for (; count > 0; --count) {
      prepare();
      const Clock::time_point start = Clock::now();
      body();
      times.push_back(seconds_since(start));
    }
  };
  repeat(fewest);
  times.clear();
  const Clock::time_point start = Clock::now();
  for (std::size_t count = fewest; count > 0 && times.size() < most;) {
    repeat(count);
    const auto done = static_cast<double>(times.size());
    double spent = seconds_since(start);
    if (budget.team != nullptr) spent = std::ranges::max(from_each_host(*budget.team, spent));
    // Do as many more as the time left should hold, but at most double the count so far.
    count = static_cast<std::size_t>(std::clamp((budget.seconds / spent - 1) * done, 0.0, done));
  }
  const auto middle = times.begin() + std::ssize(times) / 2;
  std::ranges::nth_element(times, middle);
  return {std::ranges::min(times), *middle};
}

}  // namespace tutti::app::bench
