// An op that follows an end_stage belongs to the latest stage among its operands. Any other op,
// such as a transpose of a weight, belongs to the first stage that needs it. What follows a Grad
// has no stage of its own: assign_placements puts it where its operands are.
#include <algorithm>
#include <limits>

#include "compile/passes/passes.hpp"

namespace tutti::detail {

Graph assign_stages(Graph graph) {
  constexpr int after_gradient = std::numeric_limits<int>::max();
  std::vector<int> stages(graph.size());
  bool is_pipeline = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    int& stage = stages[id] = node.as<op::Grad>() || node.as<op::Reaches>() ? after_gradient : 0;
    for (const NodeId input : graph.inputs(id)) stage = std::max(stage, stages[input]);
    if (!node.as<op::EndStage>()) continue;
    if (stage == after_gradient)
      fail(node.origin, ": a stage cannot end after a gradient; mark the model, before `grad`");
    ++stage;
    is_pipeline = true;
  }
  for (NodeId id = graph.size() - 1; id >= 0 && is_pipeline; --id) {
    if (stages[id] == after_gradient) continue;
    int first_need = after_gradient;
    for (const NodeId user : graph.users(id))
      first_need = std::min(first_need, stages[user] - (graph[user].as<op::EndStage>() ? 1 : 0));
    if (stages[id] == 0 && first_need != after_gradient) stages[id] = first_need;
    graph.attributes(id).stage = stages[id];
  }
  return graph;
}

int count_stages(const Graph& graph) {
  int count = 1;
  for (NodeId id = 0; id < graph.size(); ++id)
    count = std::max(count, graph.attributes(id).stage + 1);
  return count;
}

}  // namespace tutti::detail
