#include <algorithm>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"
#include "compile/passes/strided_view.hpp"
#include "core/fast_paths.hpp"

namespace tutti::detail {
namespace {

bool picks_elements(const Node& node) {
  return node.as<op::Reshape>() || node.as<op::Transpose>() || node.as<op::Slice>();
}

// Whether each use of the value starts, after any views, by rounding it to bf16.
bool is_only_rounded(const Graph& graph, NodeId id) {
  return !graph.is_output(id) && std::ranges::all_of(graph.users(id), [&](NodeId user) {
    if (picks_elements(graph[user])) return is_only_rounded(graph, user);
    return is_map(graph.value(user), Fn::cast) && graph.value(user).dtype() == DType::bf16;
  });
}

// The matmul that the node adds a bias to, if cuBLAS can do that instead.
std::optional<NodeId> biased_matmul(const Graph& graph, const StridedViews& views, NodeId id) {
  if (!is_map(graph.value(id), Fn::add) || !is_only_rounded(graph, id)) return {};
  NodeId product = graph.inputs(id)[0];
  while (graph.uses(product) == 1 && (only_reshapes(graph[product]) || widens_half(graph[product])))
    product = graph.inputs(product)[0];
  const Expr& value = graph.value(product);
  if (!graph[product].as<op::Matmul>() || graph.uses(product) != 1 || rank_of(value) != 2 ||
      value.dtype() != DType::bf16 || is_at_expert(value) ||
      graph.attributes(product).stage != graph.attributes(id).stage)
    return {};
  // cuBLASLt wants rows that are multiples of 16 bytes.
  const auto is_even = [](const Expr& x) {
    const std::int64_t length = x.dims()[1].fixed().value_or(0);
    return length > 0 && length % 8 == 0;
  };
  const StridedView bias = views.of(graph[id].inputs[1]);
  const StridedView::Axes each_row{{value.dims()[0], 0}, {value.dims()[1], 1}};
  const bool fits = !graph[product].as<op::Matmul>()->transpose_a && is_even(value) &&
                    std::ranges::all_of(graph[product].inputs, is_even) && bias.axes == each_row &&
                    bias.offsets.empty() &&
                    same_value(bias.base, behind_views(graph[id].inputs[1])) &&
                    detail::product(bias.base.dims()) == value.dims()[1];
  return fits ? std::optional(product) : std::nullopt;
}

}  // namespace

Graph fuse_biases(Graph graph) {
  if (!is_enabled(FastPath::bias)) return graph;
  const StridedViews views(graph, true);
  std::vector<std::optional<NodeId>> matmuls(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) matmuls[id] = biased_matmul(graph, views, id);
  if (std::ranges::none_of(matmuls, &std::optional<NodeId>::has_value)) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    const Expr& old = graph.value(id);
    if (is_map(old, Fn::cast) && inputs[0].dtype() == old.dtype()) return inputs;
    if (!matmuls[id]) return {};
    const Expr product = behind_views(inputs[0]);
    const Expr bias = reshaped(cast(behind_views(inputs[1]), DType::bf16), {product.dims()[1]});
    const auto location = LocationScope::overriding(node_of(product).origin);
    return {reshaped(make(node_of(product).op, {operand(product, 0), operand(product, 1), bias}),
                     old.dims())};
  });
}

}  // namespace tutti::detail
