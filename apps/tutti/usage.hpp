// The time and memory that the run has used, as Linux counts them.
#pragma once

#include <vector>

namespace tutti::app {

double process_age_s();  // Loading the program and its libraries counts.

// In MiB, over these processes and this one's children: each one's proportional set size now,
// plus the resident memory that it has shed since its peak.
double peak_pss_mb(const std::vector<int>& pids);

}  // namespace tutti::app
