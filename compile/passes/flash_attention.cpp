#include <algorithm>
#include <map>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"
#include "compile/passes/strided_view.hpp"
#include "core/archive.hpp"
#include "core/fast_paths.hpp"

namespace tutti::detail {
namespace {

// Whether the attention's q, k and v are, in this order, the parts of each row of one value.
bool can_pack(const StridedViews& views, const Node& node) {
  if (!node.as<op::Attention>() || !is_enabled(FastPath::packed_attention) ||
      node.inputs[0].dims()[3] != node.inputs[2].dims()[3] ||
      node.inputs[0].dims()[1] != node.inputs[1].dims()[1])
    return false;
  const Dims& q = node.inputs[0].dims();
  const Dim pitch = (q[2] + 2 * node.inputs[1].dims()[2]) * q[3];
  const Expr base = views.of(node.inputs[0]).base;
  Dim start = 0;
  return base.dtype() == DType::bf16 && same_value(base, behind_views(node.inputs[2])) &&
         product(base.dims()) == q[0] * q[1] * pitch &&
         std::ranges::all_of(std::span(node.inputs).first(3), [&](const Expr& part) {
           const StridedView view = views.of(part);
           const Dim width = part.dims()[2] * q[3];
           Dim offset = 0;
           for (const auto& [begin, extent, stride] : view.offsets)
             offset = offset + (factor_of(begin) < 0 ? begin + extent : begin) * stride;
           return same_value(view.base, base) && offset == std::exchange(start, start + width) &&
                  view.axes == StridedView::Axes{{q[0] * q[1], pitch}, {width, 1}};
         });
}

// Returns the values for the node's results. A packed gradient's are slices of one.
Exprs flash_attention(const Node& node, Exprs inputs, bool packed) {
  const Dims& q = node.inputs[0].dims();
  const op::FlashAttention op{*node.as<op::Attention>(), packed, factor_of(q[2]),
                              factor_of(node.inputs[1].dims()[2]), factor_of(q[3])};
  if (packed) {
    inputs.erase(inputs.begin(), inputs.begin() + 2);
    inputs[0] =
        reshaped(behind_views(inputs[0]), {q[0], q[1], (op.heads + 2 * op.groups) * op.depth});
  }
  Exprs results = make_all(op, std::move(inputs));
  if (!packed || op.kernel.pass == work::Attention::Pass::forward) return results;
  Dim start = 0;
  return map_to_vector(node.results, [&](const ValueType& part) {
    const Dim width = part.dims[2] * op.depth;
    return reshaped(make(op::Slice{2, std::exchange(start, start + width), 1, width}, results),
                    part.dims);
  });
}

// The same for an attention and its gradient.
std::string key_of(const Graph& graph, NodeId id) {
  op::Attention op = *graph[id].as<op::Attention>();
  Exprs operands = graph[id].inputs;
  if (std::exchange(op.pass, {}) == work::Attention::Pass::gradient)
    operands.erase(operands.begin() + 3);
  Writer key;
  key(op);
  key(graph.attributes(id).stage);
  for (const Expr& x : operands) key(std::array{graph.id(x), index_of(x)});
  return key.take();
}

// Whether the node joins views of the three gradients of one attention that can be packed.
bool joins_gradients(const StridedViews& views, const Node& node) {
  if (!node.as<op::Concat>() || node.inputs.size() != 3) return false;
  const Node& source = node_of(views.of(node.inputs[0]).base);
  int index = 0;
  return can_pack(views, source) && std::ranges::all_of(node.inputs, [&](const Expr& part) {
           const Expr base = views.of(part).base;
           return &node_of(base) == &source && index_of(base) == index++;
         });
}

// Whether it lays them out as the packed attention would.
bool repacks(const StridedViews& views, const Node& node) {
  if (!joins_gradients(views, node)) return false;
  const Dims q = views.of(node.inputs[0]).base.dims();
  return product(std::span(node.results[0].dims).first(node.as<op::Concat>()->axis)) ==
             q[0] * q[1] &&
         std::ranges::all_of(node.inputs, [&](const Expr& part) {
           return views.of(part).repeats() == Dim(1) && part.dtype() == DType::bf16;
         });
}

// Some models stack the gradients with the heads first, and transpose the stack.
Graph transpose_before_joining(const Graph& graph) {
  const StridedViews views(graph, true);
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    const auto* transpose = graph[id].as<op::Transpose>();
    if (transpose == nullptr || graph.uses(graph.inputs(id)[0]) != 1 ||
        !joins_gradients(views, node_of(graph[id].inputs[0])))
      return {};
    const Node& joined = node_of(inputs[0]);
    const std::vector<int>& order = transpose->permutation;
    const auto axis = std::ranges::find(order, joined.as<op::Concat>()->axis) - order.begin();
    return {make(op::Concat{static_cast<int>(axis)},
                 map_to_vector(joined.inputs, [&](const Expr& x) { return permuted(x, order); }))};
  });
}

}  // namespace

Graph use_flash_attention(Graph graph) {
  bool has_any = false;
  for (NodeId id = 0; id < graph.size() && !has_any; ++id)
    has_any = graph[id].as<op::Attention>() != nullptr;
  if (!has_any) return graph;
  graph = transpose_before_joining(graph);
  const StridedViews views(graph, true);
  std::map<std::string, Exprs> forwards;
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    const Node& node = graph[id];
    if (repacks(views, node) && node_of(behind_views(inputs[0])).as<op::FlashAttention>())
      return {reshaped(behind_views(inputs[0]), node.results[0].dims)};
    const auto* attention = node.as<op::Attention>();
    if (attention == nullptr) return {};
    Exprs& forward = forwards[key_of(graph, id)];
    if (attention->pass == work::Attention::Pass::forward) {
      forward = flash_attention(node, inputs, can_pack(views, node));
      return {forward[0]};
    }
    if (forward.empty()) return {};  // Nothing needs y, so the gradient finds it for itself.
    inputs.insert(inputs.end(), forward.begin(), forward.end());
    return flash_attention(node, inputs, can_pack(views, node));
  });
}

}  // namespace tutti::detail
