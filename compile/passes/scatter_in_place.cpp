#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

// Whether the node's operand `index` is a micro-batch's own value, in memory that nothing else
// reads.
bool is_spare(const Graph& graph, NodeId id, int index) {
  const Expr& value = graph[id].inputs[index];
  const Node& node = node_of(value);
  return node.level == Level::micro_batch && graph.uses_of(value) == 1 &&
         (node.as<op::ScatterAdd>() || node.as<op::Matmul>() || node.as<op::LinearCrossEntropy>());
}

// The scatter that the node adds to a spare table, as the index of an operand, or else -1.
int scatter_in(const Graph& graph, NodeId id) {
  const auto* map = graph[id].as<op::Map>();
  if (map == nullptr || map->fn != Fn::add || !is_spare(graph, id, 0) || !is_spare(graph, id, 1))
    return -1;
  for (const int index : {1, 0}) {
    if (node_of(graph[id].inputs[index]).as<op::ScatterAdd>()) return index;
  }
  return -1;
}

}  // namespace

Graph scatter_in_place(Graph graph) {
  bool applies = false;
  for (NodeId id = 0; id < graph.size() && !applies; ++id) applies = scatter_in(graph, id) >= 0;
  if (!applies) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    const int index = scatter_in(graph, id);
    if (index < 0) return {};
    const Node& scatter = node_of(inputs[index]);
    const auto location = LocationScope::overriding(scatter.origin);
    return make_all(scatter.op, {scatter.inputs[0], scatter.inputs[1], inputs[1 - index]});
  });
}

}  // namespace tutti::detail
