#include <algorithm>
#include <map>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

// Below this many elements, each rank does better to keep a whole copy in its own cache.
constexpr std::int64_t least_sharded = 1 << 14;

bool is_all_reduce(const Node& node) {
  const auto* collective = node.as<op::Collective>();
  return collective != nullptr && collective->reduce == Reduce::sum;
}

// Such a sum, as in a gradient's norm, can be taken shard by shard and then all-reduced.
bool sums_everything(const Node& node) {
  const auto* reduction = node.as<op::Reduction>();
  return reduction != nullptr && reduction->reduce_op == ReduceOp::sum &&
         node.results[0].dims.empty();
}

// By node: whether no rank needs more of it than its own shard.
std::vector<bool> find_sharded(const Graph& graph) {
  std::vector<bool> sharded(graph.size(), true);
  for (const GraphOutput& output : graph.outputs()) {
    if (output.is_result() || !node_of(output.value).as<op::Map>())
      sharded[graph.id(output.value)] = false;
  }
  const auto takes_shards = [&](NodeId user) {
    return (sharded[user] && graph[user].as<op::Map>()) || sums_everything(graph[user]);
  };
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    // A kernel may give each rank another value, and then the shards would not fit together.
    if (node.as<op::UserKernel>() && node.level == Level::team)
      return std::vector<bool>(graph.size());
    sharded[id] = sharded[id] && (node.as<op::Map>() || is_all_reduce(node)) &&
                  node.level == Level::team &&
                  product(node.results[0].dims).fixed() >= least_sharded &&
                  std::ranges::all_of(graph.users(id), takes_shards);
  }
  return sharded;
}

Expr shard(const Expr& value) {
  if (is_sharded(value)) return value;
  const Node& node = node_of(value);
  // A repeated number is made as a shard from the start, so that fusion can still inline it.
  const Dims flat{product(value.dims())};
  if (const auto* fill = node.as<op::Fill>())
    return make(op::Fill{fill->value, fill->dtype, flat, true});
  if (node.as<op::Broadcast>() && product(node.inputs[0].dims()) == 1)
    return make(op::Broadcast{flat, true}, {reshaped(node.inputs[0], {})});
  return make(op::Shard{}, {value});
}

}  // namespace

Graph shard_updates(const Graph& graph) {
  const std::vector<bool> sharded = find_sharded(graph);
  std::map<std::pair<NodeId, int>, Expr> shards;  // One for each value, so fusion loads it once.
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    const Node& node = graph[id];
    if (sums_everything(node) && is_sharded(inputs[0]))
      return {make(op::Collective{Reduce::sum, Level::team, Level::team}, {sum(inputs[0])})};
    if (!sharded[id]) return {};
    if (is_all_reduce(node)) {
      op::Collective collective = *node.as<op::Collective>();
      collective.reduce_scatter = true;
      return {shard(make(collective, std::move(inputs)))};
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Expr& known = shards[{graph.inputs(id)[i], index_of(node.inputs[i])}];
      inputs[i] = known = is_empty(known) ? shard(inputs[i]) : known;
    }
    return {};
  });
}

}  // namespace tutti::detail
