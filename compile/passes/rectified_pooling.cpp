// On their own, a relu and its gradient would each be a pass over the largest values of a network.
#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

using PoolingPass = work::Pooling::Pass;
using UseCounts = std::unordered_map<const Node*, int>;

const Node& input_of(const Node& node, int index) { return node_of(node.inputs[index]); }

bool applies(const Node& node, Fn fn) {
  const auto* map = node.as<op::Map>();
  return map != nullptr && map->fn == fn;
}

bool fills_with_zero(const Node& node) {
  const auto* fill = node.as<op::Fill>();
  return fill != nullptr && fill->value.real == 0;
}

bool pools(const Node& node, PoolingPass pass) {
  const auto* pooling = node.as<op::Pooling>();
  return pooling != nullptr && pooling->pass == pass;
}

// The relu that a node could take in, and how many of the relu's uses would then be gone.
struct Absorbed {
  const Node* relu = nullptr;
  int uses = 0;
};

// Matches pool(relu), and where(0 < relu, the gradient of such a pool, 0).
Absorbed absorbed_by(const Node& node, const UseCounts& uses) {
  if (pools(node, PoolingPass::max) || pools(node, PoolingPass::average)) {
    return applies(input_of(node, 0), Fn::relu) ? Absorbed{&input_of(node, 0), 1} : Absorbed{};
  }
  if (!applies(node, Fn::where) || !fills_with_zero(input_of(node, 2))) return {};
  const Node& test = input_of(node, 0);
  const Node& gradient = input_of(node, 1);
  if (!applies(test, Fn::less) || !fills_with_zero(input_of(test, 0))) return {};
  const Node& relu = input_of(test, 1);
  if (!applies(relu, Fn::relu) || uses.at(&test) != 1 || uses.at(&gradient) != 1) return {};
  if (pools(gradient, PoolingPass::average_gradient)) return {&relu, 1};
  if (pools(gradient, PoolingPass::max_gradient) && &input_of(gradient, 0) == &relu) {
    return {&relu, 2};
  }
  return {};
}

Expr rectified(const Node& pooling, Exprs inputs) {
  op::Pooling op = *pooling.as<op::Pooling>();
  op.rectified = true;
  return make(op, std::move(inputs));
}

}  // namespace

Graph rectify_pooling(const Graph& graph) {
  const Exprs order = in_order(graph);
  const UseCounts uses = count_uses(graph, order);
  UseCounts absorbed;
  for (const Expr& value : order) {
    const auto [relu, count] = absorbed_by(node_of(value), uses);
    if (relu != nullptr) absorbed[relu] += count;
  }
  // A relu that something else reads stays, or both it and its input would have to be kept.
  std::erase_if(absorbed, [&](const auto& relu) { return relu.second != uses.at(relu.first); });
  if (absorbed.empty()) return graph;
  return rewrite(graph, [&](const Expr& old, Exprs inputs) -> Exprs {
    const Node& node = node_of(old);
    if (!absorbed.contains(absorbed_by(node, uses).relu)) return rebuild(old, std::move(inputs));
    if (node.as<op::Pooling>()) return {rectified(node, node_of(inputs[0]).inputs)};
    const Node& relu = input_of(node_of(inputs[0]), 1);
    const Node& gradient = node_of(inputs[1]);
    return {rectified(gradient, {relu.inputs[0], gradient.inputs.back()})};
  });
}

}  // namespace tutti::detail
