#include <algorithm>

#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

bool is_repeated_value(const Node& node) { return node.as<op::Broadcast>() || node.as<op::Fill>(); }

// Whether the op reads its operands from memory and writes its result there, whatever fusion does.
bool works_in_memory(const Node& node) { return !node.as<op::Map>() && !is_repeated_value(node); }

// Whether the node's value must be stored. A sum does not count as a reason unless `for_sums`,
// since it can be fused with its operand.
bool is_stored(const Graph& graph, NodeId id, bool for_sums) {
  return graph.is_output(id) || works_in_memory(graph[id]) ||
         std::ranges::any_of(graph.users(id), [&](NodeId user) {
           return works_in_memory(graph[user]) && (for_sums || !is_fusable_sum(graph[user]));
         });
}

}  // namespace

Graph rematerialize(Graph graph) {
  std::vector<bool> cheap(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* map = graph[id].as<op::Map>();

    cheap[id] = map != nullptr &&
                (map->fn == Fn::add || map->fn == Fn::sub || map->fn == Fn::mul) &&
                graph[id].level == Level::micro_batch && graph.uses(id) > 1 &&
                !is_stored(graph, id, false) && is_repeated_value(graph[graph.inputs(id)[1]]) &&
                is_stored(graph, graph.inputs(id)[0], true);
  }
  if (std::ranges::count(cheap, true) == 0) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) {
    const bool fuses = graph[id].as<op::Map>() || is_fusable_sum(graph[id]);
    const auto old = graph.inputs(id);
    for (std::size_t i = 0; i < inputs.size() && fuses; ++i) {
      if (!cheap[old[i]] || graph.attributes(old[i]).stage != graph.attributes(id).stage) continue;
      const bool repeated = i > 0 && old[i] == old[i - 1];
      inputs[i] = repeated ? inputs[i - 1] : make(graph[old[i]].op, node_of(inputs[i]).inputs);
    }
    return Exprs();
  });
}

}  // namespace tutti::detail
