#include "compile/passes/verify.hpp"

#include <algorithm>
#include <set>

namespace tutti::detail {
namespace {

// Returns the rule that the node's link to one of its inputs breaks, or null.
const char* fault_in_input(const Graph& graph, NodeId id, std::size_t index) {
  const Node& node = graph[id];
  const Expr& input = node.inputs[index];
  const NodeId from = graph.inputs(id)[index];
  if (from != graph.id(input) || from >= id) return "must come after its inputs";
  if (!std::ranges::binary_search(graph.users(from), id)) return "is not among its input's users";
  if (node.as<op::Map>() &&
      (input.dims() != node.results[0].dims || is_sharded(input) != node.results[0].sharded))
    return "needs operands with the same dims and sharding";
  const auto* fused = node.as<op::Fused>();
  if (is_sharded(input) && !node.results[0].sharded && !node.as<op::Reduction>() &&
      !(fused != nullptr && fused->sharded))
    return "reads a shard as if it were the whole value";
  if (!node.as<op::Transfer>() && !is_at_expert(input) &&
      !graph.attributes(from).placement.covers(graph.attributes(id).placement))
    return "is placed on ranks that lack one of its inputs";
  return nullptr;
}

// Likewise for the node itself. `routes` are the all_to_alls that precede it.
const char* fault_in_node(const Graph& graph, NodeId id, Phase phase,
                          const std::set<Symbol>& routes) {
  const Node& node = graph[id];
  if (graph.uses(id) == 0) return "is never used";

  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (const char* fault = fault_in_input(graph, id, i)) return fault;
  }
  if (phase < Phase::optimize) return nullptr;

  if (const Expert expert = expert_of(node); expert && !routes.contains(expert.route))
    return "has an expert's rows before they are counted";
  return nullptr;
}

}  // namespace

void verify(const Graph& graph, std::span<const GraphOutput> before, Phase phase, const char* pass,
            std::span<const NodeTest> removed) {
  const auto report = [&](const Expr& value, const char* fault) {
    fail("a bug in tutti: after the pass ", pass, ", ", op_name(node_of(value).op), " : ",
         describe(value), ' ', fault);
  };
  std::set<Symbol> routes;
  for (const GraphOutput& output : graph.outputs()) {  // A scan's body is given counted rows.
    if (node_of(output.value).as<op::Parameter>())
      routes.insert(type_of(output.value).expert.route);
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* route = graph[id].as<op::Route>()) routes.insert(route->route);
    for (const NodeTest is_removed : removed) {
      if (is_removed(graph[id])) report(graph.value(id), "should have been replaced by now");
    }
    if (const char* fault = fault_in_node(graph, id, phase, routes)) report(graph.value(id), fault);
  }
  ensure(graph.outputs().size() == before.size());
  for (std::size_t i = 0; i < before.size(); ++i) {
    const Expr& was = before[i].value;
    const Expr& now = graph.outputs()[i].value;
    // Lowering respells an output's rows as the team's, and sharding flattens it.
    const bool same_shape = is_sharded(now) ? product(now.dims()) == product(was.dims())
                                            : phase == Phase::lower || now.dims() == was.dims();
    if (now.dtype() != was.dtype() || !same_shape)
      report(now, "is an output that changed its type");
  }
}

}  // namespace tutti::detail
