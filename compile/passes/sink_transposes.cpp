// Convolutions and attention come wrapped in two transposes: to the layout that their kernels take,
// and back to the user's. An op whose operand is such a transpose back is applied to the value in
// the kernel's layout instead, and its result is transposed back. So the transpose sinks through
// the graph, until the next transpose to that layout cancels it.
#include <algorithm>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

bool permutes(const Node& node, std::span<const int> permutation) {
  const auto* transpose = node.as<op::Transpose>();
  return transpose != nullptr && std::ranges::equal(transpose->permutation, permutation);
}

struct TransposeSinker {
  bool is_back(const Expr& value) const { return permutes(node_of(value), back); }

  Expr in_layout(const Expr& value) const {
    const Node& node = node_of(value);
    if (is_back(value)) return node.inputs[0];
    if (!node.as<op::Broadcast>()) return permuted(value, there);
    // A bias or a statistic is transposed before it is broadcast, while it is small.
    Dims small = node.inputs[0].dims();
    small.insert(small.begin(), 4 - small.size(), 1);
    return broadcast(permuted(reshaped(node.inputs[0], std::move(small)), there),
                     map_to_vector(there, [&](int axis) { return value.dims()[axis]; }));
  }

  Expr reduce_in_layout(op::Reduction reduction, const Expr& value) const {
    std::vector<int> kept;  // Where the axes that stay lie in the layout, in the user's order.
    for (int axis = 0; axis < 4; ++axis) {
      if (!std::ranges::binary_search(reduction.axes, axis)) kept.push_back(back[axis]);
    }
    for (int& axis : reduction.axes) axis = back[axis];
    std::ranges::sort(reduction.axes);
    const std::vector<int> order = map_to_vector(kept, [&](int axis) {
      return static_cast<int>(std::ranges::count_if(kept, [&](int other) { return other < axis; }));
    });
    return transpose(reduce(value, std::move(reduction)), order);
  }

  Exprs operator()(NodeId id, Exprs& inputs) const {
    const Node& node = graph[id];
    if (permutes(node, there)) return {in_layout(inputs[0])};
    if (std::ranges::none_of(inputs, [&](const Expr& input) { return is_back(input); })) return {};
    if (const auto* reduction = node.as<op::Reduction>())
      return {reduce_in_layout(*reduction, in_layout(inputs[0]))};
    Op op = node.op;
    if (auto* concat = std::get_if<op::Concat>(&op)) {
      concat->axis = back[concat->axis];
    } else if (auto* slice = std::get_if<op::Slice>(&op)) {
      slice->axis = back[slice->axis];
    } else if (!node.as<op::Map>() && !node.as<op::Identity>()) {
      return {};
    }
    for (Expr& input : inputs) input = in_layout(input);
    return {permuted(make(std::move(op), std::move(inputs)), back)};
  }

  const Graph& graph;
  std::array<int, 4> there, back;
};

Graph sink_transposes(Graph graph, std::array<int, 4> there, std::array<int, 4> back) {
  bool has_any = false;
  for (NodeId id = 0; id < graph.size() && !has_any; ++id) has_any = permutes(graph[id], back);
  return has_any ? rewrite(graph, TransposeSinker{graph, there, back}) : std::move(graph);
}

}  // namespace

Graph keep_channels_last(Graph graph) {
  return sink_transposes(std::move(graph), to_channels_last, to_channels_first);
}

Graph keep_heads_last(Graph graph) {
  return sink_transposes(std::move(graph), swap_heads, swap_heads);
}

}  // namespace tutti::detail
