#include "repl/commands/probes.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "core/ranges.hpp"

namespace tutti::detail::prompt {
namespace {

// Returns the values that can be outputs: all but those that only a micro-batch or an expert has.
Exprs whole_values(const Exprs& order) {
  Exprs values;
  std::unordered_set<const Node*> per_micro_batch;
  const auto is_per_micro_batch = [&](const Expr& x) {
    return per_micro_batch.contains(&node_of(x));
  };
  for (const Expr& value : order) {
    const Node& node = node_of(value);
    if (node.as<op::Combine>() == nullptr &&
        (node.row_use == RowUse::mixes || std::ranges::any_of(node.inputs, is_per_micro_batch))) {
      per_micro_batch.insert(&node);
    } else if (!node.as<op::Fill>() && !node.as<op::Broadcast>() && !node.as<op::Route>() &&
               !is_at_expert(value)) {
      for (const Expr& result : results_of(value)) values.push_back(result);
    }
  }
  return values;
}

}  // namespace

std::vector<Probe> probes_of(const Exprs& roots) {
  std::vector<Probe> probes;
  for (const Expr& value : whole_values(in_order(roots))) {
    if (!is_source(node_of(value))) probes.push_back({value, cat(node_of(value).origin)});
  }
  return probes;
}

// The gradient for a value is made by the rules of the ops that use it.
std::vector<Probe> probes_within(const Expr& gradient) {
  const Node& node = node_of(gradient);
  if (node.as<op::Grad>() == nullptr) return {};
  const Expr& scalar = node.inputs[0];
  const Exprs order = in_order({&scalar, 1});
  std::map<const Node*, std::set<std::string>> users{
      {&node_of(node.inputs[1 + index_of(gradient)]), {}}};
  for (const Expr& value : order) {
    const Origin& origin = node_of(value).origin;
    for (const Expr& input : node_of(value).inputs) {
      if (!is_float(input.dtype()) || !users.contains(&node_of(input))) continue;
      users[&node_of(input)].insert(cat(gradient_of(origin)));
      users.try_emplace(&node_of(value));
    }
  }
  Exprs values = whole_values(order);
  std::erase_if(values, [&](const Expr& value) {
    return !is_float(value.dtype()) || users[&node_of(value)].empty();
  });
  if (values.empty()) return {};
  std::ranges::reverse(values);
  std::vector<Probe> probes;
  for (const Expr& part : grad(scalar, values)) {
    probes.push_back({part, join_strings(users[&node_of(values[probes.size()])], " or ")});
  }
  return probes;
}

}  // namespace tutti::detail::prompt
