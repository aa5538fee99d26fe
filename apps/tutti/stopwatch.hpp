// Where the time of a run goes, for --timing.
#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

namespace tutti::app {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Each `lap` adds the time since the last one to the total of a named part of the run.
class Stopwatch {
 public:
  void lap(const std::string& part) {
    const auto found = std::ranges::find(parts, part, &std::pair<std::string, double>::first);
    (found != parts.end() ? *found : parts.emplace_back(part, 0)).second +=
        seconds_since(std::exchange(last_, Clock::now()));
  }

  std::vector<std::pair<std::string, double>> parts;

 private:
  Clock::time_point last_ = Clock::now();
};

}  // namespace tutti::app
