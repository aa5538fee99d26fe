// The files that a run will write, checked before it starts.
#pragma once

#include "options.hpp"

namespace tutti::app {

// Throws Error if one of them would replace an input, or another of them. Call it before the fork,
// which begins the trace.
void check_outputs_differ(const TrainOptions& options);
// Throws Error if one cannot be written.
void check_outputs_writable(const TrainOptions& options);

}  // namespace tutti::app
