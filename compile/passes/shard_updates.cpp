// Where ranks share memory, one copy of a variable serves them all, and each computes only its part
// of the next value. The gradients that feed that part are then reduced only there.
#include <unordered_set>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

// Below this many elements, each rank does better to keep a copy in its own cache.
constexpr std::int64_t least_shared = 1 << 14;

bool is_team_sum(const Node& node) {
  const auto* collect = node.as<op::Collective>();
  return collect != nullptr && collect->reduce == Reduce::sum;
}

bool sums_everything(const Node& node) {
  const auto* reduction = node.as<op::Reduction>();
  return reduction != nullptr && reduction->reduce_op == ReduceOp::sum &&
         node.results[0].dims.empty();
}

// The values of which no rank needs more than its part.
std::unordered_set<const Node*> find_parted(const Graph& graph, std::size_t results) {
  std::unordered_set<const Node*> whole;
  std::unordered_set<const Node*> parted;
  for (std::size_t i = 0; i < graph.size(); ++i) {
    if (i < results || !node_of(graph[i]).as<op::Map>()) whole.insert(&node_of(graph[i]));
  }
  const Exprs order = in_order(graph);
  for (auto value = order.rbegin(); value != order.rend(); ++value) {
    const Node& node = node_of(*value);
    if (node.as<op::UserKernel>() && node.level == Level::team)
      return {};  // It may go by its rank.
    const bool in_parts = (node.as<op::Map>() || is_team_sum(node)) && node.level == Level::team &&
                          product(value->dims()).fixed() >= least_shared && !whole.contains(&node);
    if (in_parts) parted.insert(&node);
    if ((in_parts && node.as<op::Map>()) || sums_everything(node)) continue;
    for (const Expr& input : node.inputs) whole.insert(&node_of(input));
  }
  return parted;
}

Expr part_of(const Expr& value) {
  if (is_part(value.dims())) return value;
  const Node& node = node_of(value);
  const Dims dims{named(Symbol::replica) * product(value.dims())};
  if (const auto* fill = node.as<op::Fill>()) return make(op::Fill{fill->value, fill->dtype, dims});
  if (node.as<op::Broadcast>() && product(node.inputs[0].dims()) == 1)
    return broadcast(reshaped(node.inputs[0], {}), dims);
  return make(op::Shard{}, {value});
}

}  // namespace

Graph shard_updates(const Graph& graph, std::size_t results) {
  const auto parted = find_parted(graph, results);
  std::unordered_map<const Node*, Exprs> parts;  // So that fusion sees one load of each.
  return rewrite(graph, [&](const Expr& old, Exprs inputs) -> Exprs {
    const Node& node = node_of(old);
    if (sums_everything(node) && is_part(inputs[0].dims()))
      return {make(op::Collective{Reduce::sum, Level::team, Level::team}, {sum(inputs[0])})};
    if (!parted.contains(&node)) return rebuild(old, std::move(inputs));
    if (is_team_sum(node)) {
      op::Collective collect = *node.as<op::Collective>();
      collect.only_part = true;
      return {part_of(make(collect, std::move(inputs)))};
    }
    for (Expr& input : inputs) {
      Exprs& known = parts[&node_of(input)];
      known.resize(node_of(input).results.size());
      Expr& part = known[index_of(input)];
      input = part = is_empty(part) ? part_of(input) : part;
    }
    return rebuild(old, std::move(inputs));
  });
}

}  // namespace tutti::detail
