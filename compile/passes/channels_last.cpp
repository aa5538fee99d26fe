// Each convolution comes wrapped in two transposes. An op whose operand is such a transpose back to
// channels-first is applied to the channels-last value instead, and its result is transposed back.
// So the transpose sinks through the graph, until the next convolution's transpose cancels it.
#include <algorithm>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

bool permutes(const Node& node, std::span<const int> permutation) {
  const auto* transpose = node.as<op::Transpose>();
  return transpose != nullptr && std::ranges::equal(transpose->permutation, permutation);
}

bool is_back_from_channels_last(const Expr& value) {
  return permutes(node_of(value), to_channels_first);
}

Dims channels_last(const Dims& dims) { return {dims[0], dims[2], dims[3], dims[1]}; }

Expr channels_last(const Expr& value) {
  const Node& node = node_of(value);
  if (is_back_from_channels_last(value)) return node.inputs[0];
  if (!node.as<op::Broadcast>()) return permuted(value, to_channels_last);
  // A bias or a statistic is transposed before it is broadcast, while it is small.
  Dims small = node.inputs[0].dims();
  small.insert(small.begin(), 4 - small.size(), 1);
  return broadcast(permuted(reshaped(node.inputs[0], std::move(small)), to_channels_last),
                   channels_last(value.dims()));
}

Expr reduce_channels_last(op::Reduction reduction, const Expr& value) {
  std::vector<int> kept;  // Where the axes that stay lie channels-last, in the user's order.
  for (int axis = 0; axis < 4; ++axis) {
    if (!std::ranges::binary_search(reduction.axes, axis)) kept.push_back(to_channels_first[axis]);
  }
  for (int& axis : reduction.axes) axis = to_channels_first[axis];
  std::ranges::sort(reduction.axes);
  std::vector<int> order;
  order.reserve(kept.size());
  for (const int axis : kept) {
    order.push_back(
        static_cast<int>(std::ranges::count_if(kept, [&](int other) { return other < axis; })));
  }
  return transpose(reduce(value, std::move(reduction)), order);
}

}  // namespace

Graph keep_channels_last(Graph graph) {
  bool has_images = false;
  for (NodeId id = 0; id < graph.size() && !has_images; ++id)
    has_images = graph[id].as<op::Transpose>() && rank_of(graph.value(id)) == 4;
  if (!has_images) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    const Node& node = graph[id];
    if (permutes(node, to_channels_last)) return {channels_last(inputs[0])};
    if (std::ranges::none_of(inputs, is_back_from_channels_last)) return {};
    if (const auto* reduction = node.as<op::Reduction>())
      return {reduce_channels_last(*reduction, channels_last(inputs[0]))};
    Op op = node.op;
    if (auto* concat = std::get_if<op::Concat>(&op)) {
      concat->axis = to_channels_first[concat->axis];
    } else if (auto* slice = std::get_if<op::Slice>(&op)) {
      slice->axis = to_channels_first[slice->axis];
    } else if (!node.as<op::Map>() && !node.as<op::Identity>()) {
      return {};
    }
    for (Expr& input : inputs) input = channels_last(input);
    return {permuted(make(std::move(op), std::move(inputs)), to_channels_first)};
  });
}

}  // namespace tutti::detail
