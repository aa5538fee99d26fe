#include <algorithm>
#include <map>
#include <set>

#include "compile/passes/passes.hpp"

namespace tutti::detail {

Graph apply_givens(const Graph& graph, std::span<const Given> givens) {
  std::map<const Node*, std::map<int, Expr>> replacements;  // By placeholder: its node and result.
  for (const auto& [placeholder, replacement] : givens) {
    if (placeholder.dtype() != replacement.dtype() || placeholder.dims() != replacement.dims()) {
      fail("a given puts ", describe(replacement), " in place of ", describe(placeholder), " (",
           node_of(placeholder).origin, "); declare both with the same dtype and dims");
    }
    if (!replacements[&node_of(placeholder)].emplace(index_of(placeholder), replacement).second)
      fail(describe(placeholder), " is given twice");
  }
  std::set<Symbol> new_routes;
  const Graph replaced = rewrite(graph, [&](NodeId id, Exprs& inputs) {
    const Node& node = graph[id];
    // A kernel that goes around a placeholder would not see its replacement.
    const auto is_placeholder = [&](const Expr& x) { return replacements.contains(&node_of(x)); };
    if (node.as<op::Composite>() &&
        std::ranges::any_of(std::span(node.inputs).subspan(2), is_placeholder))
      inputs = {inputs[0], inputs[0]};
    // A node that no given reaches stays the same node, so that a replacement which uses it shares
    // it. That matters for a random op. But a node with an expert's rows is made anew with its
    // op::Route, so that it is still the younger of the two.
    const bool same = std::ranges::equal(inputs, node.inputs, same_value) &&
                      !new_routes.contains(expert_of(node).route);
    if (!same && node.as<op::Route>()) new_routes.insert(node.as<op::Route>()->route);
    Exprs results = same ? results_of(graph.value(id)) : make_all(node.op, std::move(inputs));
    if (const auto found = replacements.find(&node); found != replacements.end()) {
      // The identity keeps a gradient for the placeholder apart from other uses of the replacement.
      for (const auto& [index, value] : found->second)
        results[index] = make(op::Identity{}, {value});
    }
    return results;
  });
  // Random ops are numbered in the order in which they were made, so that order is restored.
  return Graph(replaced.outputs());
}

}  // namespace tutti::detail
