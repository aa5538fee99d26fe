// From a fused graph to one rank's Schedule.
#pragma once

#include "compile/passes/place.hpp"
#include "compile/schedule/schedule.hpp"

namespace tutti::detail {

struct ScheduleOptions {
  bool several_slices = false;
  // The device copies and exchanges while it computes: loads get a second buffer, and gradients
  // travel in buckets as soon as they are ready.
  bool overlaps = false;
  // The ranks share memory, and their copies of the variables are the same. See shard_updates.
  bool shards_updates = false;
  Mesh team{};
};

// The first `results` roots are results, and the rest are updates.
Schedule make_schedule(const PlacedGraph& placement, std::size_t results, const Exprs& sources,
                       ScheduleOptions options, int rank);

}  // namespace tutti::detail
