// Timing something again and again.
#pragma once

#include <functional>

#include "tutti/team.hpp"

namespace tutti::app::bench {

struct Timing {  // Of one repeat, in seconds.
  double best;
  double median;
};

struct Budget {
  double seconds;
  Team* team = nullptr;  // Whose hosts must all make as many repeats.
};

// Repeats `body` until the time is spent, and at least three times, after three repeats to warm up.
// `prepare` runs before each, and is not timed.
Timing time_repeats(
    Budget budget, const std::function<void()>& body, const std::function<void()>& prepare = [] {});

}  // namespace tutti::app::bench
