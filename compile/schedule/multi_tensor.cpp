#include "compile/schedule/multi_tensor.hpp"

#include <algorithm>

namespace tutti::detail {

MultiTensorOps find_multi_tensor_ops(const Graph& graph) {
  std::vector<bool> is_kept(graph.size());  // A backward pass reads its memory.
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    is_kept[id] = std::ranges::any_of(graph.users(id), [&](NodeId user) {
      return is_alias(graph[user]) ? is_kept[user] : graph.attributes(user).is_gradient;
    });
  }
  constexpr int never = std::numeric_limits<int>::max();
  constexpr std::int64_t most_small = 4096;
  std::vector<int> waves_before(graph.size(), never);  // By node: those that its value needs.
  MultiTensorOps found;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.level == Level::micro_batch) continue;
    int wave = 0;
    for (const NodeId input : graph.inputs(id)) wave = std::max(wave, waves_before[input]);
    if (is_source(node) || node.as<op::Constant>() || is_alias(node)) waves_before[id] = wave;
    const auto* fused = node.as<op::Fused>();
    if (fused == nullptr || fused->form != op::Fused::Form::plain) continue;
    const bool is_small = product(fused->dims).fixed().value_or(never) <= most_small;
    if (graph.users(id).empty()) {
      found.last.push_back(id);
    } else if (wave != never && (is_small || (is_kept[id] && !node.inputs.empty()))) {
      if (wave == std::ssize(found.first)) found.first.emplace_back();
      found.first[wave].push_back(id);
      waves_before[id] = wave + 1;
    }
  }
  return found;
}

}  // namespace tutti::detail
