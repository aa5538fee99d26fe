#include "compile/schedule/in_place.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

// Elements. To keep a smaller variable twice costs less than a second command does.
constexpr std::int64_t least_in_place = 1 << 14;

// The node whose memory a value is.
const Node* holder_of(const Expr& value) {
  const Node* node = &node_of(value);
  while (is_alias(*node)) node = &node_of(node->inputs[0]);
  return node;
}

// Whether the node's results are nothing but updates of large variables. The function must read
// those, since only then is it sure that they have values, and so buffers.
bool only_updates(const Graph& graph, NodeId id, const Exprs& variables) {
  const auto is_large = [](const Expr& variable) {
    return product(variable.dims()).fixed() >= least_in_place;
  };
  return graph.uses(id) == std::ssize(variables) &&
         std::ranges::all_of(variables, [&](const Expr& variable) {
           return !is_empty(variable) && is_large(variable) && graph.find(variable);
         });
}

}  // namespace

std::vector<bool> find_in_place(const Graph& graph) {
  std::unordered_map<NodeId, Exprs> updated;  // For each of a node's results, its variable.
  for (const GraphOutput& output : graph.outputs()) {
    if (output.is_result()) continue;
    const Node& node = node_of(output.value);
    const Expr& value = node.as<op::ReplaceRows>() ? node.inputs[0] : output.value;
    Exprs& variables = updated[graph.id(value)];
    variables.resize(node_of(value).results.size());
    variables[index_of(value)] = output.variable;
  }
  std::vector<bool> in_place(graph.size());
  std::unordered_map<const Node*, NodeId> writers;  // By variable.
  for (const auto& [id, variables] : updated) {
    const auto* fused = graph[id].as<op::Fused>();
    in_place[id] = fused != nullptr && fused->form == op::Fused::Form::plain &&
                   only_updates(graph, id, variables);
    for (std::size_t i = 0; in_place[id] && i < variables.size(); ++i)
      writers[&node_of(variables[i])] = id;
  }
  for (const GraphOutput& output : graph.outputs()) {
    if (node_of(output.value).as<op::ReplaceRows>())
      writers.try_emplace(&node_of(output.variable), graph.id(output.value));
  }
  // Of the variables that are overwritten, a node may read only the element that it writes itself.
  for (const auto& [id, variables] : updated) {
    const auto* fused = graph[id].as<op::Fused>();
    for (std::size_t i = 0; fused != nullptr && i < fused->values.size(); ++i) {
      const auto* load = std::get_if<op::Fused::Load>(&fused->values[i].source);
      if (load == nullptr) continue;
      const auto writer = writers.find(holder_of(graph[id].inputs[load->input]));
      if (writer != writers.end() && (writer->second != id || !load->is_dense))
        in_place[id] = false;
    }
  }
  for (const GraphOutput& output : graph.outputs()) {
    const Node& node = node_of(output.value);
    if (!node.as<op::ReplaceRows>()) continue;
    in_place[graph.id(output.value)] =
        same_value(node.inputs[0], output.variable) || in_place[graph.id(node.inputs[0])];
  }
  return in_place;
}

}  // namespace tutti::detail
