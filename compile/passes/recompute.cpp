// x - mean, say, is one step from an x that is in memory anyway. To take that step again for each
// user costs less than to write the result and read it back.
#include <algorithm>
#include <unordered_set>

#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

bool is_spread_out(const Expr& value) {
  return node_of(value).as<op::Broadcast>() || node_of(value).as<op::Fill>();
}

// The roots, and what any op but an elementwise one reads or makes. A sum that is fused with its
// operand can do without that in memory.
std::unordered_set<const Node*> find_stored(const Graph& graph, bool with_summed) {
  std::unordered_set<const Node*> stored;
  for (const Expr& root : graph) stored.insert(&node_of(root));
  for (const Expr& value : in_order(graph)) {
    const Node& node = node_of(value);
    if (node.as<op::Map>() || is_spread_out(value)) continue;
    stored.insert(&node);
    if (!with_summed && is_fusable_sum(node)) continue;
    for (const Expr& input : node.inputs) stored.insert(&node_of(input));
  }
  return stored;
}

}  // namespace

Graph recompute_cheap_steps(const Graph& graph) {
  const auto stored = find_stored(graph, true);
  const auto must_store = find_stored(graph, false);
  const auto uses = count_uses(graph, in_order(graph));
  const auto is_cheap = [&](const Node& node) {
    const auto* map = node.as<op::Map>();
    return map != nullptr && (map->fn == Fn::add || map->fn == Fn::sub || map->fn == Fn::mul) &&
           node.level == Level::micro_batch && uses.at(&node) > 1 && !must_store.contains(&node) &&
           stored.contains(&node_of(node.inputs[0])) && is_spread_out(node.inputs[1]);
  };
  return rewrite(graph, [&](const Expr& old, Exprs inputs) {
    const Node& user = node_of(old);
    const bool fuses = user.as<op::Map>() || is_fusable_sum(user);
    for (std::size_t i = 0; i < inputs.size() && fuses; ++i) {
      const Node& step = node_of(user.inputs[i]);
      if (!is_cheap(step) || step.origin.stage != user.origin.stage) continue;
      const bool repeated = i > 0 && same_value(user.inputs[i], user.inputs[i - 1]);
      inputs[i] = repeated ? inputs[i - 1] : make(step.op, node_of(inputs[i]).inputs);
    }
    return rebuild(old, std::move(inputs));
  });
}

}  // namespace tutti::detail
