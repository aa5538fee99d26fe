// Running `tutti train` in a process of its own, whose start-up and memory are then a user's.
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
std::string rounds_method(const Settings& settings);  // The same in a sentence.

}  // namespace tutti::app::bench
