
#include <algorithm>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

using PoolingPass = work::Pooling::Pass;

const Node& input_of(const Node& node, int index) { return node_of(node.inputs[index]); }

bool applies(const Node& node, Fn fn) {
  const auto* map = node.as<op::Map>();
  return map != nullptr && map->fn == fn;
}

bool pools(const Node& node, PoolingPass pass) {
  const auto* pooling = node.as<op::Pooling>();
  return pooling != nullptr && pooling->pass == pass;
}

// The relu that a node could absorb, and how many of the relu's uses would then be gone.
struct Absorbed {
  NodeId relu = -1;
  int uses = 0;
};

// Matches pool(relu), and where(0 < relu, the gradient of such a pool, 0).
Absorbed absorbed_by(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (pools(node, PoolingPass::max) || pools(node, PoolingPass::average)) {
    return applies(input_of(node, 0), Fn::relu) ? Absorbed{graph.inputs(id)[0], 1} : Absorbed{};
  }
  if (!applies(node, Fn::where) || !is_zeros(node.inputs[2])) return {};
  const Node& test = input_of(node, 0);
  const Node& gradient = input_of(node, 1);
  if (!applies(test, Fn::less) || !is_zeros(test.inputs[0])) return {};
  const Node& relu = input_of(test, 1);
  if (!applies(relu, Fn::relu) || graph.uses(graph.inputs(id)[0]) != 1 ||
      graph.uses(graph.inputs(id)[1]) != 1)
    return {};
  if (pools(gradient, PoolingPass::average_gradient)) return {graph.id(test.inputs[1]), 1};
  if (pools(gradient, PoolingPass::max_gradient) && &input_of(gradient, 0) == &relu) {
    return {graph.id(test.inputs[1]), 2};
  }
  return {};
}

Expr fused_relu(const Node& pooling, Exprs inputs) {
  op::Pooling op = *pooling.as<op::Pooling>();
  op.fused_relu = true;
  return make(op, std::move(inputs));
}

}  // namespace

Graph fuse_relu_into_pooling(Graph graph) {
  std::vector<int> absorbed_uses(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto [relu, uses] = absorbed_by(graph, id); relu >= 0) absorbed_uses[relu] += uses;
  }
  if (std::ranges::count(absorbed_uses, 0) == graph.size()) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    // A relu that something else reads stays, or both it and its input would have to be kept.
    const NodeId absorbed = absorbed_by(graph, id).relu;
    if (absorbed < 0 || absorbed_uses[absorbed] != graph.uses(absorbed)) return {};
    const Node& node = graph[id];
    if (node.as<op::Pooling>()) return {fused_relu(node, node_of(inputs[0]).inputs)};
    const Node& relu = input_of(node_of(inputs[0]), 1);
    const Node& gradient = node_of(inputs[1]);
    return {fused_relu(gradient, {relu.inputs[0], gradient.inputs.back()})};
  });
}

}  // namespace tutti::detail
