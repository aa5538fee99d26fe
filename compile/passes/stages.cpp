// Which stage of a pipeline each op that the user wrote belongs to.
#include <algorithm>
#include <limits>

#include "compile/passes/passes.hpp"

namespace tutti::detail {

// An op that follows a marker runs on the latest stage of its operands. Any other waits for the
// first stage that needs it. What follows a Grad has no stage of its own: it goes where its
// operands turn out to be.
Stages find_stages(const Graph& graph) {
  constexpr int after_gradient = std::numeric_limits<int>::max();
  const Exprs order = in_order(graph);
  Stages stages;
  for (const Expr& value : order) {
    const Node& node = node_of(value);
    int stage = node.as<op::Grad>() || node.as<op::Reaches>() ? after_gradient : 0;
    for (const Expr& input : node.inputs) stage = std::max(stage, stages.of[&node_of(input)]);
    if (node.as<op::EndStage>()) {
      if (stage == after_gradient)
        fail(node.origin, ": a stage cannot end after a gradient; mark the model, before `grad`");
      stages.count = std::max(stages.count, ++stage + 1);
    }
    stages.of[&node] = stage;
  }
  if (stages.count == 1) return {};

  std::erase_if(stages.of, [](const auto& entry) { return entry.second == after_gradient; });
  std::unordered_map<const Node*, int> first_need;
  for (auto value = order.rbegin(); value != order.rend(); ++value) {
    const Node& node = node_of(*value);
    const auto found = stages.of.find(&node);
    if (found == stages.of.end()) continue;
    if (found->second == 0) found->second = first_need[&node];
    const int need = found->second - (node.as<op::EndStage>() ? 1 : 0);
    for (const Expr& input : node.inputs) {
      int& first = first_need.try_emplace(&node_of(input), need).first->second;
      first = std::min(first, need);
    }
  }
  return stages;
}

}  // namespace tutti::detail
