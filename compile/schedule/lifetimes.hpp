// When each buffer of a schedule is alive.
#pragma once

#include "compile/schedule/schedule.hpp"

namespace tutti::detail {

// Fills in first_step, last_step, overwrites, copies and prefetches.
void find_lifetimes(Schedule& schedule, bool overlaps);

}  // namespace tutti::detail
