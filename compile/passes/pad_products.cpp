#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

// The zeros to add to an axis. A short one is not worth the copies.
std::int64_t padding_of(Dim extent) {
  constexpr std::int64_t multiple = 8, least = 1024;
  const std::int64_t length = extent.fixed().value_or(0);
  return length < least ? 0 : (multiple - length % multiple) % multiple;
}

Expr padded(Expr matrix) {
  for (const int axis : {0, 1}) {
    Dims zeros = matrix.dims();
    zeros[axis] = padding_of(zeros[axis]);
    if (zeros[axis] != 0)
      matrix = make(op::Concat{axis}, {matrix, make(op::Fill{Number(0.0), matrix.dtype(), zeros})});
  }
  return matrix;
}

}  // namespace

Graph pad_products(Graph graph) {
  const auto is_uneven = [](const Expr& x) {
    return padding_of(x.dims()[0]) + padding_of(x.dims()[1]) > 0;
  };
  // Both operands must be padded alike along the sum.
  const auto sums_alike = [](const Node& node) {
    const op::Matmul& matmul = *node.as<op::Matmul>();
    return node.inputs[0].dims()[matmul.transpose_a ? 0 : 1] ==
           node.inputs[1].dims()[matmul.transpose_b ? 1 : 0];
  };
  const auto gains = [&](NodeId id) {
    const Node& node = graph[id];
    return node.as<op::Matmul>() && node.inputs[0].dtype() == DType::bf16 &&
           rank_of(node.inputs[0]) == 2 && rank_of(node.inputs[1]) == 2 && sums_alike(node) &&
           std::ranges::none_of(node.inputs, is_at_expert) &&
           std::ranges::any_of(node.inputs, is_uneven);
  };
  bool applies = false;
  for (NodeId id = 0; id < graph.size() && !applies; ++id) applies = gains(id);
  if (!applies) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    if (!gains(id)) return {};
    Expr product = make(graph[id].op, {padded(inputs[0]), padded(inputs[1])});
    for (int axis = 0; const Dim extent : graph[id].results[0].dims) {
      if (padding_of(extent) > 0) product = make(op::Slice{axis, 0, 1, extent}, {product});
      ++axis;
    }
    return {product};
  });
}

}  // namespace tutti::detail
