// Times an operation by repeating it for a given number of seconds.
#pragma once

#include <functional>

#include "tutti/team.hpp"

namespace tutti::app::bench {

// The time of one repeat, in seconds.
struct Timing {
  double best;
  double median;
};

struct Budget {
  double seconds;
  Team* team = nullptr;  // If set, its hosts agree on the number of repeats.
};

// Repeats `body` until the time is spent, and at least three times, after three repeats to warm up.
// `prepare` runs before each, and is not timed.
Timing time_repeats(
    Budget budget, const std::function<void()>& body, const std::function<void()>& prepare = [] {});

}  // namespace tutti::app::bench
