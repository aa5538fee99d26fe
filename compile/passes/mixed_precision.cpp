// Devices compute in f32, and take halves only as the operands of products, and to move or cast.
// This pass makes a graph of that kind, and applies Precision::bf16.
//
// Whatever its written dtype, each value is in the new graph as it comes: wide if f32 arithmetic
// made it, and narrow if it is a half that was read, cast or multiplied. Its users convert it as
// they need. So a value is rounded only where something takes it as a half, or turns it into
// another dtype.
#include <map>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"
#include "compile/passes/strided_view.hpp"

namespace tutti::detail {
namespace {

bool is_product(const Node& node) {
  return node.as<op::Matmul>() || node.as<op::Convolution>() || node.as<op::Attention>() ||
         node.as<op::LinearCrossEntropy>();
}

// Whether the op only rearranges its operands, so that it can as well be done on halves.
bool rearranges(const Node& node) {
  const auto* collective = node.as<op::Collective>();
  return (is_alias(node) && node.inputs.size() == 1) || node.as<op::Broadcast>() ||
         node.as<op::Transpose>() || node.as<op::Concat>() ||
         (collective != nullptr && !reduces(collective->reduce));
}

bool has_halves(const Node& node) {
  return std::ranges::any_of(node.results, is_half, &ValueType::dtype);
}

class PrecisionRule {
 public:
  PrecisionRule(const Graph& graph, bool autocast)
      : graph_(graph), autocast_(autocast), is_factor_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!is_product(graph[id]) || !takes_bf16(graph[id].inputs[0].dtype())) continue;
      for (const NodeId input : graph.inputs(id)) is_factor_[behind_views(input)] = true;
    }
  }

  Exprs operator()(NodeId id, Exprs& inputs) {
    const Node& node = graph_[id];
    const DType dtype = node.results[0].dtype;
    if (is_product(node) && takes_bf16(node.inputs[0].dtype()))
      return product_in_bf16(node, inputs);
    // A bias's gradient sums the copy that the layer's products read, so no f32 copy is stored.
    if (node.as<op::Reduction>() && dtype == DType::f32 && graph_.attributes(id).is_gradient &&
        is_gradient_of_product(behind_views(graph_.inputs(id)[0])))
      inputs[0] = as(inputs[0], DType::bf16);
    const auto* map = node.as<op::Map>();
    const bool is_cast = map != nullptr && map->fn == Fn::cast;
    if (is_cast && is_half(dtype)) return {as(inputs[0], dtype)};
    // A cast or a comparison sees the value that a half would hold. Only a gradient stays
    // unrounded.
    if (map != nullptr && !is_half(dtype) && !(is_cast && graph_.attributes(id).is_gradient)) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (is_half(node.inputs[i].dtype())) inputs[i] = as(inputs[i], node.inputs[i].dtype());
      }
    }
    if (is_cast && dtype == DType::f32 && is_half(node.inputs[0].dtype())) return {inputs[0]};
    // These take and give the dtypes that were written.
    if (is_source(node) || node.as<op::Constant>() || node.as<op::UserKernel>() ||
        node.as<op::Scan>()) {
      for (std::size_t i = 0; i < inputs.size(); ++i)
        inputs[i] = as(inputs[i], node.inputs[i].dtype());
      return {};
    }
    const auto is_like_first = [&](const Expr& x) { return x.dtype() == inputs[0].dtype(); };
    if (node.as<op::Take>() || node.as<op::Slice>() ||
        (rearranges(node) && std::ranges::all_of(inputs, is_like_first)))
      return {};
    for (Expr& input : inputs) input = as(input, widened(input.dtype()));
    if (!has_halves(node)) return {};
    Op op = node.op;
    std::visit(
        [](auto& which) {
          if constexpr (requires { which.dtype; }) which.dtype = widened(which.dtype);
        },
        op);
    return make_all(std::move(op), std::move(inputs));
  }

  // The value in this dtype, which is a half or else f32 if the two differ.
  Expr as(const Expr& value, DType dtype, int depth = 16) {
    const Node& node = node_of(value);
    if (value.dtype() == dtype) {
      // Once a relu is stored for a product, that copy serves its other users and its gradient.
      const bool is_relu = node.as<op::Map>() && node.as<op::Map>()->fn == Fn::relu;
      const auto narrow = is_relu ? narrowed_.find(key(value, DType::bf16)) : narrowed_.end();
      return narrow != narrowed_.end() && multiplied_ ? cast(narrow->second, dtype) : value;
    }
    if (!is_half(dtype)) return cast(value, dtype);
    if (widens_half(node) && node.inputs[0].dtype() == dtype) return node.inputs[0];
    Expr& narrow = narrowed_[key(value, dtype)];
    if (!is_empty(narrow)) return narrow;
    if (const auto* fill = node.as<op::Fill>())
      return narrow = make(op::Fill{rounded(fill->value, dtype), dtype, fill->dims});
    // The cast goes before a view, where it fuses with what made the value.
    if (!rearranges(node) || depth == 0) return narrow = cast(cast(value, DType::f32), dtype);
    return narrow = make(node.op, map_to_vector(node.inputs, [&](const Expr& input) {
                           return as(input, dtype, depth - 1);
                         }));
  }

 private:
  using Key = std::tuple<std::uint64_t, int, DType>;
  static Key key(const Expr& x, DType dtype) { return {node_of(x).serial, index_of(x), dtype}; }

  // It also looks through a cast to bf16.
  NodeId behind_views(NodeId id) const {
    const auto passes_on = [&](const Node& node) {
      return (rearranges(node) && node.inputs.size() == 1 && !node.as<op::Broadcast>()) ||
             (is_map(graph_.value(id), Fn::cast) && node.results[0].dtype == DType::bf16);
    };
    while (passes_on(graph_[id])) id = graph_.inputs(id)[0];
    return id;
  }

  bool is_gradient_of_product(NodeId id) const {
    return is_factor_[id] && graph_.attributes(id).is_gradient && graph_[id].results.size() == 1;
  }

  bool takes_bf16(DType written) const {
    return written == DType::bf16 || (autocast_ && written == DType::f32);
  }

  // Activations come out as bf16, which halves what is stored and read back. A result without rows,
  // such as a weight's gradient, stays f32, so that the ranks add up exact terms.
  Exprs product_in_bf16(const Node& node, Exprs& inputs) {
    Op op = node.op;
    auto* loss = std::get_if<op::LinearCrossEntropy>(&op);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_float(inputs[i].dtype()))
        inputs[i] = as(inputs[i], loss != nullptr && i >= 2 ? DType::f32 : DType::bf16);
    }
    multiplied_ = true;
    if (loss != nullptr) loss->gives_f32 = true;
    if (auto* matmul = std::get_if<op::Matmul>(&op)) matmul->gives_f32 = !node.results[0].rows;
    if (auto* convolution = std::get_if<op::Convolution>(&op))
      convolution->gives_f32 = convolution->pass == work::Convolution::Pass::weight_gradient;
    return make_all(std::move(op), std::move(inputs));
  }

  const Graph& graph_;
  bool autocast_;
  std::vector<bool> is_factor_;  // By node: a product reads it as bf16.
  bool multiplied_ = false;
  std::map<Key, Expr> narrowed_;
};

}  // namespace

Graph mix_precision(Graph graph, bool autocast) {
  bool applies = autocast;
  for (NodeId id = 0; id < graph.size() && !applies; ++id) applies = has_halves(graph[id]);
  if (!applies) return graph;
  PrecisionRule rule(graph, autocast);
  Graph mixed = rewrite(graph, std::ref(rule));
  std::vector<GraphOutput> outputs = mixed.outputs();
  for (std::size_t i = 0; GraphOutput & output : outputs) {
    const Expr& written = graph.outputs()[i++].value;
    if (output.value.dtype() == written.dtype()) continue;
    const auto location = LocationScope::overriding(node_of(written).origin);
    output.value = rule.as(output.value, written.dtype());
    mixed.add({&output.value, 1}, graph.attributes(graph.id(written)));
  }
  mixed.set_outputs(std::move(outputs));
  return mixed;
}

}  // namespace tutti::detail
