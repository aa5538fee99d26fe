// Runs `tutti train` in a process of its own, so that its start-up and memory are what a user sees.
#pragma once

#include "bench/cases.hpp"
#include "bench/json.hpp"
#include "bench/sections.hpp"

namespace tutti::app::bench {

struct Run {
  Case of;
  int workers;
  int stages = 1;
  int slices = 1;
};

// The runs take turns, so that a slow spell of the machine meets them all. Each gets its best speed
// and start-up over the rounds, and its largest memory.
std::vector<Speed> best_of_rounds(const Bench& bench, const std::vector<Run>& runs);
// The balance that the profile of a short run reports. The run must have several workers.
double balance_percent(const Bench& bench, const Run& run);
// Describes best_of_rounds in a sentence, for a table's heading.
std::string rounds_method(const Settings& settings);

}  // namespace tutti::app::bench
