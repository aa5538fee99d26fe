// The time and memory that the run has used, as Linux counts them.
#pragma once

#include <vector>

namespace tutti::app {

// Returns the seconds since this process started, including the loading of its libraries.
double process_age_s();

// Estimates the peak memory, in MiB, of these processes and of this one's children. Each counts
// with its proportional set size now, plus the resident memory that it has shed since its peak.
double peak_pss_mb(const std::vector<int>& pids);

}  // namespace tutti::app
