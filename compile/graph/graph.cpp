#include "compile/graph/graph.hpp"

#include <algorithm>

namespace tutti::detail {

Graph::Graph(std::vector<GraphOutput> outputs) {
  add(map_to_vector(outputs, [](const GraphOutput& output) { return first_result(output.value); }),
      {}, most_ops);
  set_outputs(std::move(outputs));
}

Graph::Graph(std::span<const Expr> results)
    : Graph(map_to_vector(results, [](const Expr& result) { return GraphOutput{result}; })) {}

std::optional<NodeId> Graph::find(const Expr& value) const {
  const std::uint64_t serial = node_of(value).serial;
  const auto page = ids_.find(serial / page_size);
  const int stored = page == ids_.end() ? 0 : page->second[serial % page_size];
  return stored == 0 ? std::nullopt : std::optional(stored - 1);
}

void Graph::add(std::span<const Expr> values, const Attributes& attributes, std::size_t limit) {
  const NodeId first = size();
  const auto visit = [&](const Expr& value) {
    if (is_empty(value)) return;
    int& stored = id_plus_one(node_of(value));
    if (stored != 0) return;
    stored = size() + 1;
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
    id_plus_one(node) = added + 1;
    entries_[added].inputs = {static_cast<std::uint32_t>(inputs_.size()),
                              static_cast<std::uint32_t>(node.inputs.size())};
    for (const Expr& input : node.inputs) inputs_.push_back(id(input));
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
    if (!needed[at] || kept != at) id_plus_one((*this)[at]) = needed[at] ? kept + 1 : 0;
    if (!needed[at]) continue;
    if (kept != at) entries_[kept] = std::move(entries_[at]);
    renumbered[at] = kept++;
  }
  entries_.resize(kept);
  for (NodeId& input : inputs_) input = renumbered[input];
  find_users();
}

void Graph::set_outputs(const Graph& old,
                        const std::function<Expr(const GraphOutput&)>& translate) {
  std::vector<GraphOutput> outputs = old.outputs();
  for (GraphOutput& output : outputs) output.value = translate(output);
  set_outputs(std::move(outputs));
}

int Graph::uses_of(const Expr& value) const {
  const NodeId at = id(value);
  int count = entries_[at].output_uses;
  for (NodeId last = -1; const NodeId user : users(at)) {
    if (std::exchange(last, user) == user) continue;
    for (const Expr& input : (*this)[user].inputs) count += same_value(input, value) ? 1 : 0;
  }
  return count;
}

// Counts each node's users, gives it a range of that length, and then fills the ranges.
void Graph::find_users() {
  std::vector<std::uint32_t> counts(entries_.size());
  for (NodeId user = 0; user < size(); ++user) {
    for (const NodeId input : inputs(user)) ++counts[input];
  }
  std::uint32_t total = 0;
  for (NodeId at = 0; at < size(); ++at) {
    entries_[at].users = {std::exchange(total, total + counts[at]), 0};
    entries_[at].output_uses = 0;
  }
  users_.resize(total);
  for (NodeId user = 0; user < size(); ++user) {
    for (const NodeId input : inputs(user))
      users_[entries_[input].users.first + entries_[input].users.count++] = user;
  }
  for (const GraphOutput& output : outputs_) ++entries_[id(output.value)].output_uses;
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  Graph next;
  Exprs replaced;                                // The new values for all results, end to end.
  std::vector<std::size_t> first(graph.size());  // By node: where its own begin.
  Exprs inputs;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto location = LocationScope::overriding(node.origin);
    inputs.resize(node.inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = replaced[first[graph.inputs(id)[i]] + index_of(node.inputs[i])];
    Exprs results = rule(id, inputs);
    if (results.empty()) results = rebuild(graph.value(id), inputs);
    next.add(results, graph.attributes(id));
    first[id] = replaced.size();
    std::ranges::move(results, std::back_inserter(replaced));
  }
  next.set_outputs(graph, [&](const GraphOutput& output) {
    return replaced[first[graph.id(output.value)] + index_of(output.value)];
  });
  return next;
}

Exprs rebuild(const Expr& old, const Exprs& inputs) {
  const Node& node = node_of(old);
  if (std::ranges::equal(inputs, node.inputs, same_value)) return results_of(old);
  return make_all(node.op, inputs);
}

Exprs in_order(std::span<const Expr> roots) {
  const Graph graph(roots);
  Exprs values;
  for (NodeId id = 0; id < graph.size(); ++id) values.push_back(graph.value(id));
  return values;
}

}  // namespace tutti::detail
