#include "compile/graph/graph.hpp"

namespace tutti::detail {

Graph rewrite(const Graph& graph, const Rule& rule) {
  std::unordered_map<const Node*, Exprs> replaced;
  const auto translate = [&](const Exprs& values) {
    Exprs result;
    result.reserve(values.size());
    for (const Expr& value : values)
      result.push_back(replaced.at(&node_of(value))[index_of(value)]);
    return result;
  };
  for (const Expr& old : in_order(graph)) {
    const Node& node = node_of(old);
    const LocationScope location(node.origin);
    replaced.emplace(&node, rule(old, translate(node.inputs)));
  }
  return translate(graph);
}

Exprs rebuild(const Expr& old, Exprs inputs) {
  const Node& node = node_of(old);
  return is_source(node) ? Exprs{old} : make_all(node.op, std::move(inputs));
}

std::unordered_map<const Node*, int> count_uses(const Graph& graph, const Exprs& order) {
  std::unordered_map<const Node*, int> uses;
  for (const Expr& root : graph) ++uses[&node_of(root)];
  for (const Expr& value : order) {
    for (const Expr& input : node_of(value).inputs) ++uses[&node_of(input)];
  }
  return uses;
}

}  // namespace tutti::detail
