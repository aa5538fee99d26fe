#include <algorithm>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

bool joins_halves(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* concat = node.as<op::Concat>();
  if (concat == nullptr || node.inputs.size() != 2 || node.level != Level::micro_batch)
    return false;
  const Expr& half = node.inputs[0];
  return half.dims() == node.inputs[1].dims() && concat->axis == rank_of(half) - 1 &&
         half.dims().size() < max_axes && half.dims().back().fixed().value_or(1) % 8 == 0 &&
         !is_at_expert(half) && graph.uses(id) == 1 && !graph.is_output(id) &&
         graph[graph.users(id)[0]].as<op::Map>();
}

}  // namespace

Graph select_halves(Graph graph) {
  bool has_any = false;
  for (NodeId id = 0; id < graph.size() && !has_any; ++id) has_any = joins_halves(graph, id);
  if (!has_any) return graph;
  Expr is_first;  // [2, 1]
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    if (!joins_halves(graph, id)) return {};
    if (is_empty(is_first)) is_first = make(op::Constant{array<bool>({2, 1}, {true, false})}, {});
    Dims one = inputs[0].dims();
    one.insert(one.end() - 1, 1);
    Dims both = one;
    both.end()[-2] = 2;
    const auto spread = [&](const Expr& half) { return broadcast(reshaped(half, one), both); };
    const Expr chosen =
        make(op::Map{Fn::where}, {broadcast(is_first, both), spread(inputs[0]), spread(inputs[1])});
    return {reshaped(chosen, graph.value(id).dims())};
  });
}

}  // namespace tutti::detail
