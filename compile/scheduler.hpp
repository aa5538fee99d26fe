// From a fused graph to a Schedule.
#pragma once

#include "compile/passes/graph.hpp"
#include "compile/schedule.hpp"

namespace tutti::detail {

struct ScheduleOptions {
  bool several_slices = false;
  // The device copies and exchanges while it computes: loads get a second buffer, and gradients
  // travel in buckets as soon as they are ready.
  bool overlaps = false;
};

// The first `results` roots are results, and the rest are updates.
Schedule make_schedule(const Graph& graph, std::size_t results, const Exprs& sources,
                       ScheduleOptions options);

}  // namespace tutti::detail
