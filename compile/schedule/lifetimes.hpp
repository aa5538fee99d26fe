// Liveness analysis: finds the steps during which each buffer of a schedule is in use. `lay_out`
// then lets buffers share memory if those do not overlap.
#pragma once

#include "compile/schedule/schedule.hpp"

namespace tutti::detail {

// Fills in first_step, last_step, overwrites, copies and prefetches.
void find_lifetimes(Schedule& schedule, bool overlaps);

}  // namespace tutti::detail
