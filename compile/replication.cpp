#include "compile/replication.hpp"

#include <map>

namespace tutti::detail {

Replication::Replication(const Graph& graph, std::span<const Shared> variables) {
  // By node, the set of what it reads: 0 for none, and -1 if the ranks may differ regardless.
  std::vector<int> set_of(graph.size());
  for (int i = 0; i < std::ssize(variables); ++i) {
    if (const auto id = graph.find(variables[i])) set_of[*id] = add({.variable = i});
  }
  std::map<Symbol, int> symbol_sets;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.level != Level::team || node.as<op::UserKernel>()) set_of[id] = -1;
    const auto* reduction = node.as<op::Reduction>();
    if (set_of[id] < 0 || node.as<op::Collective>() ||
        (reduction != nullptr && reduction->scope == Level::team))
      continue;
    std::vector<int> subsets{set_of[id]};
    for (const NodeId input : graph.inputs(id)) subsets.push_back(set_of[input]);
    for (const Symbol symbol : symbols_in(node)) {
      if (!is_users(symbol)) continue;
      if (!symbol_sets.contains(symbol)) symbol_sets[symbol] = add({.symbol = symbol});
      subsets.push_back(symbol_sets[symbol]);
    }
    std::erase(subsets, 0);
    if (subsets.empty()) continue;
    // One -1 among them makes this -1 too. If all are the same set, no union is needed.
    const auto [least, most] = std::ranges::minmax(subsets);
    set_of[id] = least < 0 || least == most ? least : add({.subsets = std::move(subsets)});
  }
  for (const GraphOutput& output : graph.outputs()) {
    if (!output.is_result()) updates_.push_back(set_of[graph.id(output.value)]);
  }
}

int Replication::add(Set set) {
  sets_.push_back(std::move(set));
  return static_cast<int>(sets_.size()) - 1;
}

}  // namespace tutti::detail
