// The last part of compiling: writes the graph that the passes leave as one rank's Schedule. It
// orders the nodes by rounds (rounds.hpp), gives each value a buffer, and emits the steps.
#pragma once

#include "compile/graph/graph.hpp"
#include "compile/schedule/schedule.hpp"

namespace tutti::detail {

struct ScheduleOptions {
  bool several_slices = false;
  // Set if the device can copy and communicate while it computes. Inputs are then prefetched, and
  // gradients are all-reduced in buckets, each as soon as it is ready.
  bool overlaps = false;
  // Set if the ranks share memory, and their copies of the variables are equal. See shard_updates.
  bool shards_updates = false;
  Mesh team{};
  bool in_place = false;        // Large updates overwrite their variables. See in_place.hpp.
  bool sparse_lookups = false;  // See sparsify_lookups.
  bool recomputes = false;      // See recompute_activations.
  bool has_peers = false;       // The team has more than one rank.
  bool for_gpus = false;        // Launches are dear, so small steps share them. See Step::joins.
};

// `sources` are the function's inputs, then its variables.
Schedule make_schedule(const Graph& graph, const Exprs& sources, ScheduleOptions options, int rank);

}  // namespace tutti::detail
