#include <cmath>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"
#include "core/fast_paths.hpp"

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

Expr cut_to(Expr value, const Dims& dims) {
  for (int axis = 0; axis < rank_of(value); ++axis) {
    if (value.dims()[axis] != dims[axis]) value = make(op::Slice{axis, 0, 1, dims[axis]}, {value});
  }
  return value;
}

// The classes that are added get a bias of minus infinity.
Exprs with_more_classes(op::LinearCrossEntropy kernel, Exprs in) {
  const Dim classes = in[3].dims()[0];
  const Dim added = padding_of(classes);
  const auto extended = [&](const Expr& x, int axis, double value) {
    Dims dims = x.dims();
    dims[axis] = added;
    return make(op::Concat{axis}, {x, fill(Number(value), x.dtype(), dims)});
  };
  if (!std::exchange(kernel.has_bias, true))
    in.insert(in.begin() + 4, fill(Number(0.0), DType::f32, {classes}));
  in[1] = extended(in[1], kernel.transposed ? 0 : 1, 0);
  in[3] = arange(classes + added, DType::f32);
  in[4] = extended(in[4], 0, -HUGE_VAL);
  return make_all(kernel, std::move(in));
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
    if (node.as<op::LinearCrossEntropy>())
      return node.inputs[0].dtype() == DType::bf16 && padding_of(node.inputs[3].dims()[0]) > 0;
    return node.as<op::Matmul>() && node.inputs[0].dtype() == DType::bf16 &&
           rank_of(node.inputs[0]) == 2 && rank_of(node.inputs[1]) == 2 && sums_alike(node) &&
           std::ranges::none_of(node.inputs, is_at_expert) &&
           std::ranges::any_of(node.inputs, is_uneven);
  };
  bool applies = false;
  for (NodeId id = 0; id < graph.size() && !applies; ++id) applies = gains(id);
  if (!applies || !is_enabled(FastPath::padding)) return graph;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    if (!gains(id)) return {};
    const auto* loss = graph[id].as<op::LinearCrossEntropy>();
    Exprs results = loss != nullptr
                        ? with_more_classes(*loss, inputs)
                        : make_all(graph[id].op, {padded(inputs[0]), padded(inputs[1])});
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = cut_to(results[i], graph[id].results[i].dims);
    return results;
  });
}

}  // namespace tutti::detail
