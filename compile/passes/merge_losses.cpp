#include <algorithm>
#include <map>
#include <set>

#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

// A GPU needs larger matmuls than a core does, to be busy.
constexpr std::int64_t block_for_gpus = 4096;

using Kernel = op::LinearCrossEntropy;

// By node: for a forward op, the op for its gradients, if that can run in its place. It cannot if
// the losses' gradient follows from any such losses, as that of their square does.
std::map<NodeId, NodeId> find_pairs(const Graph& graph) {
  std::map<NodeId, NodeId> pairs;
  std::vector<bool> follows(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto inputs = graph.inputs(id);
    const bool waits = std::ranges::any_of(inputs, [&](NodeId input) { return follows[input]; });
    const auto* kernel = graph[id].as<Kernel>();
    follows[id] = waits || kernel != nullptr;
    if (kernel == nullptr || !kernel->has_gradients() || waits) continue;
    const auto operands = std::span(graph[id].inputs).first(inputs.size() - 1);
    for (const NodeId other : graph.users(inputs[0])) {
      const auto* forward = graph[other].as<Kernel>();
      if (forward != nullptr && !forward->has_gradients() &&
          forward->transposed == kernel->transposed &&
          std::ranges::equal(graph[other].inputs, operands, same_value))
        pairs.emplace(other, id);
    }
  }
  return pairs;
}

// The same graph, in which each gradient op comes just before its forward op.
Graph with_gradients_first(const Graph& graph, const std::map<NodeId, NodeId>& pairs) {
  Graph ordered;
  for (NodeId id = 0; id < graph.size(); ++id) {
    std::set<NodeId> needed{id};
    if (const auto pair = pairs.find(id); pair != pairs.end()) {
      needed.insert(pair->second);
      for (NodeId next = pair->second; next > id; next = *std::prev(needed.find(next)))
        needed.insert(graph.inputs(next).begin(), graph.inputs(next).end());
    }
    for (auto next = needed.upper_bound(id); next != needed.end(); ++next)
      ordered.add({&graph.value(*next), 1}, graph.attributes(*next));
    ordered.add({&graph.value(id), 1}, graph.attributes(id));
  }
  ordered.set_outputs(graph.outputs());
  return ordered;
}

}  // namespace

Graph merge_losses(Graph graph, bool for_gpus) {
  bool has_any = false;
  for (NodeId id = 0; id < graph.size() && !has_any; ++id)
    has_any = graph[id].as<Kernel>() != nullptr;
  if (!has_any) return graph;
  const std::map<NodeId, NodeId> pairs = find_pairs(graph);
  Graph ordered = with_gradients_first(graph, pairs);
  // The losses are no gradient, and must not be compressed as one.
  for (const auto& [forward, backward] : pairs)
    ordered.attributes(ordered.id(graph.value(backward))).is_gradient = false;
  std::map<NodeId, Expr> losses;
  return rewrite(ordered, [&](NodeId id, Exprs& inputs) -> Exprs {
    if (!ordered[id].as<Kernel>()) return {};
    const NodeId old = graph.id(ordered.value(id));
    if (const auto pair = pairs.find(old); pair != pairs.end()) return {losses.at(pair->second)};
    Kernel kernel = *ordered[id].as<Kernel>();
    if (for_gpus) kernel.block = block_for_gpus;
    Exprs results = make_all(kernel, std::move(inputs));
    losses[old] = results[0];
    return results;
  });
}

}  // namespace tutti::detail
