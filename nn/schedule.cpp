// Learning-rate schedules.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/support.hpp"
#include "tutti/nn/optimizer.hpp"

namespace tutti::nn {

Schedule step_decay(double rate, double gamma, std::int64_t every) {
  if (every < 1) refuse("step_decay: `every` must be at least 1 step, not ", every);
  return [=](std::int64_t step) {
    const std::int64_t decays = step / every;
    return rate * std::pow(gamma, decays);
  };
}

Schedule cosine_decay(double rate, std::int64_t steps) {
  if (steps < 1) refuse("cosine_decay: it needs at least 1 step, not ", steps);
  return [=](std::int64_t step) {
    const double done = static_cast<double>(std::min(step, steps)) / static_cast<double>(steps);
    return rate * (1 + std::cos(std::numbers::pi * done)) / 2;
  };
}

Schedule warmed_up(Schedule schedule, std::int64_t steps) {
  if (steps < 0 || !schedule) refuse("warmed_up: it needs a schedule, and at least 0 steps");
  return [schedule = std::move(schedule), steps](std::int64_t step) {
    if (step >= steps) return schedule(step - steps);
    return schedule(0) * (static_cast<double>(step + 1) / static_cast<double>(steps));
  };
}

}  // namespace tutti::nn
