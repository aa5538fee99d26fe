// Algebraic simplification and common subexpression elimination. No rule here changes a bit of any
// value.
#include <algorithm>
#include <numeric>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"
#include "core/archive.hpp"

namespace tutti::detail {
namespace {

bool swaps_last_two(const op::Transpose* transpose) {
  if (transpose == nullptr) return false;
  std::vector<int> swapped(transpose->permutation.size());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  return transpose->permutation == swapped;
}

// A transpose that reorders only axes of length 1.
bool moves_nothing(const Node& node) {
  const auto* transpose = node.as<op::Transpose>();
  if (transpose == nullptr) return false;
  std::vector<int> order = transpose->permutation;
  std::erase_if(order, [&](int axis) { return node.inputs[0].dims()[axis] == 1; });
  return std::ranges::is_sorted(order);
}

bool is_one(const Expr& value) {
  const auto* fill = node_of(value).as<op::Fill>();
  return fill != nullptr && fill->value.real == 1;
}

class Simplifier {
 public:
  explicit Simplifier(const Graph& graph) : graph_(graph) {}

  Exprs operator()(NodeId id, Exprs& inputs) {
    const Expr& old = graph_.value(id);
    if (is_source(graph_[id])) return {old};
    if (const Expr simpler = simplified(old, inputs); !is_empty(simpler)) return {simpler};
    Exprs& results = made_[key_of(graph_[id].op, inputs)];
    return results.empty() ? results = rebuild(old, inputs) : results;
  }

 private:
  // Equal keys mean equal values.
  static std::string key_of(const Op& op, const Exprs& inputs) {
    Writer key;
    const auto* constant = std::get_if<op::Constant>(&op);
    if (constant != nullptr && constant->value.size() > 64) {  // Large ones go by address.
      key(op.index(), data_of(constant->value), constant->value.shape());
    } else {
      key(op);
    }
    for (const Expr& input : inputs) key(node_of(input).serial, index_of(input));
    return key.take();
  }

  // The node for this op on these inputs, which is made only if there is none yet.
  const Exprs& unique(const Op& op, Exprs inputs) {
    Exprs& results = made_[key_of(op, inputs)];
    if (results.empty()) results = make_all(op, std::move(inputs));
    return results;
  }

  // What replaces `old`, given its new inputs. Empty if no rule applies.
  Expr simplified(const Expr& old, const Exprs& in) {
    const Node& node = node_of(old);
    if (in.empty()) return {};
    const Node& source = node_of(in[0]);
    if (node.as<op::Identity>() || node.as<op::Composite>() || node.as<op::Require>()) return in[0];

    const bool moves = node.as<op::Reshape>() || node.as<op::Broadcast>() ||
                       node.as<op::Transpose>() || node.as<op::Slice>();
    if (const auto* fill = source.as<op::Fill>(); fill != nullptr && moves) {
      return unique(op::Fill{fill->value, fill->dtype, old.dims()}, {})[0];
    }
    if ((node.as<op::Reshape>() && source.as<op::Reshape>()) ||
        (node.as<op::Broadcast>() && source.as<op::Broadcast>())) {
      return operand(in[0]).dims() == old.dims() ? operand(in[0])
                                                 : unique(node.op, source.inputs)[0];
    }
    if (const auto* map = node.as<op::Map>()) return simplified(*map, in);
    if (const auto* matmul = node.as<op::Matmul>()) return without_transposes(*matmul, in);
    if (swaps_last_two(node.as<op::Transpose>())) {
      if (Expr folded = transposed(operand(old), in[0]); !is_empty(folded)) return folded;
    }
    if (node.as<op::Transpose>() && source.as<op::Transpose>()) {
      const std::vector<int>& first = source.as<op::Transpose>()->permutation;
      const std::vector<int> both = map_to_vector(node.as<op::Transpose>()->permutation,
                                                  [&](int axis) { return first[axis]; });
      if (std::ranges::is_sorted(both)) return operand(in[0]);
    }
    if (moves_nothing(node)) return unique(op::Reshape{old.dims()}, in)[0];
    return {};
  }

  Expr simplified(const op::Map& map, const Exprs& in) {
    if ((map.fn == Fn::mul || map.fn == Fn::div) && is_one(in[1])) return in[0];
    if (map.fn == Fn::mul && is_one(in[0])) return in[1];
    const auto* fill = node_of(in[0]).as<op::Fill>();
    if (map.fn == Fn::where && fill != nullptr) return in[fill->value.real != 0 ? 1 : 2];
    if (map.fn == Fn::neg && fill != nullptr && is_float(fill->dtype)) {
      return unique(op::Fill{Number(-fill->value.real), fill->dtype, fill->dims}, {})[0];
    }
    return {};
  }

  Expr without_transposes(op::Matmul matmul, Exprs in) {
    for (const auto& [x, flag] :
         {std::tie(in[0], matmul.transpose_a), std::tie(in[1], matmul.transpose_b)}) {
      if (!swaps_last_two(node_of(x).as<op::Transpose>())) continue;
      x = Expr(operand(x));
      flag = !flag;
    }
    return unique(matmul, std::move(in))[0];
  }

  // The transpose of `value`, which replaces `old`, if that takes no extra op. (a b)^T is b^T a^T,
  // and that passes through an all-reduce, as in the gradient of a transposed weight. A matmul is
  // redone only if nothing else needs it as it is. The new one keeps the old one's origin.
  Expr transposed(const Expr& old, const Expr& value) {
    const Node& node = node_of(value);
    if (swaps_last_two(node.as<op::Transpose>())) return operand(value);
    if (graph_.uses(graph_.id(old)) != 1 || node_of(old).op.index() != node.op.index()) return {};
    const auto location = LocationScope::overriding(node.origin);
    if (const auto* matmul = node.as<op::Matmul>()) {
      return unique(op::Matmul{.transpose_a = !matmul->transpose_b,
                               .transpose_b = !matmul->transpose_a,
                               .gives_f32 = matmul->gives_f32},
                    {operand(value, 1), operand(value, 0)})[0];
    }
    const auto* collect = node.as<op::Collective>();
    if (collect == nullptr || collect->reduce != Reduce::sum) return {};
    const Expr inner = transposed(operand(old), operand(value));
    return is_empty(inner) ? inner : unique(*collect, {inner})[0];
  }

  const Graph& graph_;
  std::unordered_map<std::string, Exprs> made_;
};

}  // namespace

Graph simplify(const Graph& graph) { return rewrite(graph, Simplifier(graph)); }

}  // namespace tutti::detail
