#include <algorithm>

#include "compile/graph/scan_body.hpp"
#include "compile/passes/pipeline.hpp"

namespace tutti::detail {

Graph compile_scans(Graph graph, bool optimize) {
  bool has_scans = false;
  for (NodeId id = 0; id < graph.size() && !has_scans; ++id) has_scans = graph[id].as<op::Scan>();
  if (!has_scans) return graph;

  // A scan that loses a result may lose an operand, and so another scan a result. So go backward.
  std::vector<std::vector<bool>> used(graph.size());  // By node and result. Empty if none is.
  const auto use = [&](const Expr& value) {
    std::vector<bool>& results = used[graph.id(value)];
    results.resize(node_of(value).results.size());
    results[index_of(value)] = true;
  };
  for (const GraphOutput& output : graph.outputs()) use(output.value);
  std::unordered_map<NodeId, PrunedScan> scans;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (used[id].empty()) continue;
    const auto* scan = graph[id].as<op::Scan>();
    const PrunedScan* pruned =
        scan ? &scans.try_emplace(id, *scan, used[id]).first->second : nullptr;
    for (std::size_t i = 0; i < graph[id].inputs.size(); ++i) {
      if (pruned == nullptr || pruned->has_operand[i]) use(graph[id].inputs[i]);
    }
  }

  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    if (used[id].empty()) return Exprs(graph[id].results.size());
    if (!graph[id].as<op::Scan>()) return {};
    PrunedScan& pruned = scans.at(id);
    const op::Scan scan = pruned.op;
    Graph body = scan.body->graph();
    for (const Phase phase : {Phase::legalize, Phase::optimize})
      body = run_passes(std::move(body), phase, {.optimize = optimize});
    pruned.op = scan_of(scan.body->rewritten(body), scan.length, scan.reverse);
    return pruned.apply(inputs);
  });
}

}  // namespace tutti::detail
