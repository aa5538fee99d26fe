// Putting other values in place of placeholders.
#include <algorithm>
#include <set>

#include "compile/passes/passes.hpp"

namespace tutti::detail {

Graph apply_givens(const Graph& graph, std::span<const Given> givens) {
  if (givens.empty()) return graph;
  for (const Given& given : givens) {
    const auto& [placeholder, replacement] = given;
    if (placeholder.dtype() != replacement.dtype() || placeholder.dims() != replacement.dims()) {
      fail("a given puts ", describe(replacement), " in place of ", describe(placeholder), " (",
           node_of(placeholder).origin, "); declare both with the same dtype and dims");
    }
    for (const Given& earlier : std::span(givens.data(), &given)) {
      if (same_value(earlier.placeholder, placeholder))
        fail(describe(placeholder), " is given twice");
    }
  }
  std::set<Symbol> new_routes;
  return rewrite(graph, [&](const Expr& old, Exprs inputs) {
    const Node& node = node_of(old);
    // Whatever names the rows at a place must still come after the op that counts them.
    const auto place = place_named_by(node);
    // What no given reaches stays as it is, so that a replacement shares it: a random op, say.
    const bool same = std::ranges::equal(inputs, node.inputs, same_value) &&
                      !(place && new_routes.contains(route_of(*place)));
    if (!same && node.as<op::Route>()) new_routes.insert(node.as<op::Route>()->route);
    Exprs results = same ? results_of(old) : rebuild(old, std::move(inputs));
    for (const auto& [placeholder, replacement] : givens) {
      // The identity keeps a gradient for the placeholder apart from other uses of the replacement.
      if (&node_of(placeholder) == &node)
        results[index_of(placeholder)] = make(op::Identity{}, {replacement});
    }
    return results;
  });
}

}  // namespace tutti::detail
