// The passes, in the order in which they run. Each is a pure function of a graph.
#pragma once

#include <span>

#include "compile/graph/graph.hpp"
#include "tutti/function.hpp"

namespace tutti::detail {

Graph apply_givens(const Graph& graph, std::span<const Given> givens);

// Empty for a graph that is no pipeline. Lowering writes the stages into the nodes' origins.
struct Stages {
  int count = 1;
  std::unordered_map<const Node*, int> of{};
};
Stages find_stages(const Graph& graph);

// Makes explicit whose rows each step covers. Root i is computed as if `scopes[i]`, the team or one
// worker, were one device. The result has none of the ops that speak of micro-batches, stages or
// gradients. Its random ops and its kernels are numbered in the order in which they were made.
Graph lower(const Graph& graph, std::span<const Level> scopes, const Stages& stages = {});

// Users' images are [N, C, H, W], and convolutions work channels-last. This moves the transposes
// between the two past the ops in between, until they meet and cancel.
Graph keep_channels_last(const Graph& graph);

// Leaves only reductions and scans that a device can do: over adjacent axes, and within one
// micro-batch.
Graph split_reductions(const Graph& graph);

// Sorts the rows that an all_to_all sends, and masks the padding at its places.
Graph route_rows(const Graph& graph);

// Folds constants and transposes, drops ops that do nothing, and merges common subexpressions.
Graph simplify(const Graph& graph);

// Folds a relu that is only pooled, and its gradient, into the pooling. For a simplified graph.
Graph rectify_pooling(const Graph& graph);

// Makes each rank compute only its Shard of the large updates. The first `results` roots stay
// whole.
Graph shard_updates(const Graph& graph, std::size_t results);

// Gives each elementwise user of a cheap step its own copy, which fusion then need not store.
Graph recompute_cheap_steps(const Graph& graph);
// Whether a fused program can add up this sum as it goes.
bool is_fusable_sum(const Node& node);

// Turns every elementwise op, view and fill into op::Fused; if `merge`, into as few as it can, each
// with the sum that may follow it.
Graph fuse(const Graph& graph, bool merge);

}  // namespace tutti::detail
