#include "compile/passes/untouched_rows.hpp"

namespace tutti::detail {

bool is_repeated_scalar(const Node& node) {
  return node.as<op::Fill>() || (node.as<op::Broadcast>() && product(node.inputs[0].dims()) == 1);
}

Untouched untouched_result(const Node& node, std::span<const Untouched> in) {
  using enum Untouched::Kind;
  const auto* map = node.as<op::Map>();
  if (map == nullptr) return in[0];
  const Untouched a = in[0];
  const Untouched b = in.size() > 1 ? in[1] : a;
  const auto zero_if = [](bool holds) { return Untouched{holds ? zero : unknown}; };
  const auto either_way = [&](Untouched::Kind one, Untouched::Kind other) {
    return (a.kind == one && b.kind == other) || (a.kind == other && b.kind == one);
  };
  switch (map->fn) {
    case Fn::add:
      if (either_way(not_negative, positive)) return {positive};
      return a.kind == zero ? b : b.kind == zero ? a : Untouched();
    case Fn::sub: return b.kind == zero ? a : Untouched();
    case Fn::mul: return zero_if(a.kind == zero || b.kind == zero);
    case Fn::div:
      return zero_if(a.kind == zero &&
                     (b.kind == positive || is_repeated_scalar(node_of(node.inputs[1]))));
    case Fn::minimum: return zero_if(either_way(zero, positive));
    case Fn::maximum:
      // For bool, `positive` is true, and this is `or`.
      if (node.results[0].dtype == DType::boolean && (a.kind == positive || b.kind == positive))
        return {positive};
      return zero_if(either_way(zero, negative));
    case Fn::less_equal:
      return {(a.kind == negative && b.kind == zero) || (a.kind == zero && b.kind == positive)
                  ? positive
                  : unknown};
    case Fn::where: return a.kind == positive || in[1] == in[2] ? in[1] : Untouched();
    case Fn::flush_subnormal: return a.kind == positive ? Untouched() : a;
    case Fn::sqrt:
    case Fn::abs: return {a.kind == zero || a.kind == positive ? a.kind : not_negative};
    case Fn::cast:
    case Fn::neg:
    case Fn::sign:
    case Fn::relu:
    case Fn::tanh: return zero_if(a.kind == zero);
    default: return {};
  }
}

}  // namespace tutti::detail
