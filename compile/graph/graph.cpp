#include "compile/graph/graph.hpp"

#include <algorithm>

namespace tutti::detail {

Graph::Graph(std::vector<GraphOutput> outputs) {
  Exprs values;
  for (const GraphOutput& output : outputs) values.push_back(first_result(output.value));
  add(values, {}, most_ops);
  set_outputs(std::move(outputs));
}

Graph::Graph(std::span<const Expr> results)
    : Graph([&] {
        std::vector<GraphOutput> outputs;
        for (const Expr& result : results) outputs.push_back({result});
        return outputs;
      }()) {}

std::optional<NodeId> Graph::find(const Expr& value) const {
  const auto found = ids_.find(&node_of(value));
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

void Graph::add(std::span<const Expr> values, const Attributes& attributes, std::size_t limit) {
  const NodeId first = size();
  const auto visit = [&](const Expr& value) {
    if (is_empty(value) || !ids_.try_emplace(&node_of(value), size()).second) return;
    // An input or a variable belongs to no stage and to no backward pass, whoever reads it first.
    entries_.push_back({first_result(value), is_source(node_of(value))
                                                 ? Attributes{.placement = attributes.placement}
                                                 : attributes});
    if (entries_.size() > limit) {
      refuse("a graph may have at most ", limit, " ops; split the function, or give a repeated ",
             "block a function of its own and call that in a loop");
    }
  };
  std::ranges::for_each(values, visit);
  for (NodeId id = first; id < size(); ++id) std::ranges::for_each((*this)[id].inputs, visit);

  std::sort(entries_.begin() + first, entries_.end(), [](const Entry& a, const Entry& b) {
    return node_of(a.value).serial < node_of(b.value).serial;
  });
  for (NodeId added = first; added < size(); ++added) {
    const Node& node = (*this)[added];
    if (size() > first + 1) ids_[&node] = added;
    entries_[added].inputs.reserve(node.inputs.size());
    for (const Expr& input : node.inputs) entries_[added].inputs.push_back(id(input));
  }
}

void Graph::set_outputs(std::vector<GraphOutput> outputs) {
  outputs_ = std::move(outputs);
  std::vector<bool> needed(entries_.size());
  for (const GraphOutput& output : outputs_) needed[id(output.value)] = true;
  for (NodeId at = size() - 1; at >= 0; --at) {
    for (const NodeId input : inputs(at)) needed[input] = needed[input] || needed[at];
  }

  std::vector<NodeId> renumbered(entries_.size());
  NodeId kept = 0;
  for (NodeId at = 0; at < size(); ++at) {
    if (!needed[at]) {
      ids_.erase(&(*this)[at]);
      continue;
    }
    if (kept != at) {
      ids_[&(*this)[at]] = kept;
      entries_[kept] = std::move(entries_[at]);
    }
    Entry& entry = entries_[kept];
    entry.users.clear();
    entry.output_uses = 0;
    for (NodeId& input : entry.inputs) entries_[input = renumbered[input]].users.push_back(kept);
    renumbered[at] = kept++;
  }
  entries_.resize(kept);
  for (const GraphOutput& output : outputs_) ++entries_[id(output.value)].output_uses;
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  Graph next;
  std::vector<Exprs> replaced(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto location = LocationScope::overriding(node.origin);
    Exprs inputs(node.inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = replaced[graph.inputs(id)[i]][index_of(node.inputs[i])];
    replaced[id] = rule(id, inputs);
    if (replaced[id].empty()) replaced[id] = rebuild(graph.value(id), std::move(inputs));
    next.add(replaced[id], graph.attributes(id));
  }
  std::vector<GraphOutput> outputs = graph.outputs();
  for (GraphOutput& output : outputs)
    output.value = replaced[graph.id(output.value)][index_of(output.value)];
  next.set_outputs(std::move(outputs));
  return next;
}

Exprs rebuild(const Expr& old, Exprs inputs) {
  const Node& node = node_of(old);
  if (std::ranges::equal(inputs, node.inputs, same_value)) return results_of(old);
  return make_all(node.op, std::move(inputs));
}

Exprs in_order(std::span<const Expr> roots) {
  const Graph graph(roots);
  Exprs values;
  for (NodeId id = 0; id < graph.size(); ++id) values.push_back(graph.value(id));
  return values;
}

}  // namespace tutti::detail
