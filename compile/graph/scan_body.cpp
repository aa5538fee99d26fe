#include "compile/graph/scan_body.hpp"

namespace tutti::detail {

Graph ScanBody::graph() const {
  Exprs outputs = results;
  outputs.insert(outputs.end(), parameters.begin(), parameters.end());
  return Graph(outputs);
}

ScanBody ScanBody::rewritten(const Graph& graph) const {
  ScanBody body = *this;
  auto output = graph.outputs().begin();
  for (Exprs* list : {&body.results, &body.parameters}) {
    for (Expr& value : *list) value = (output++)->value;
  }
  return body;
}

op::Scan scan_of(ScanBody body, Dim length, bool reverse) {
  const auto shared = std::make_shared<const ScanBody>(std::move(body));
  return {shared, reinterpret_cast<std::uintptr_t>(shared.get()), length, reverse};
}

std::vector<bool> find_needed(const ScanBody& body, const Graph& graph,
                              const std::vector<bool>& wanted, bool by_gradient) {
  std::vector<NodeId> next(graph.size(), -1);  // For a carry's parameter, its next value.
  for (int i = 0; i < body.carries; ++i)
    next[graph.id(body.parameters[i])] = graph.id(body.results[i]);
  std::vector<bool> needed(graph.size());
  std::vector<NodeId> pending;
  const auto need = [&](NodeId id) {
    if (id < 0 || needed[id]) return;
    needed[id] = true;
    pending.push_back(id);
  };
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) need(graph.id(body.results[i]));
  }
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    need(next[id]);
    for (std::size_t i = 0; i < graph.inputs(id).size(); ++i) {
      if (!by_gradient || passes_gradient(graph[id], i)) need(graph.inputs(id)[i]);
    }
  }
  return needed;
}

PrunedScan::PrunedScan(const op::Scan& scan, const std::vector<bool>& wanted) : has_result(wanted) {
  const ScanBody& whole = *scan.body;
  const Graph graph = whole.graph();
  const std::vector<bool> needed = find_needed(whole, graph, wanted);
  ScanBody body;
  for (int i = 0; i < std::ssize(whole.parameters); ++i) {
    const bool is_carry = i < whole.carries;
    has_operand.push_back(needed[graph.id(whole.parameters[i])] || (is_carry && wanted[i]));
    if (!has_operand.back()) continue;
    body.parameters.push_back(whole.parameters[i]);
    if (is_carry) has_result[i] = true;
    if (i < whole.carries + whole.sequences) ++(is_carry ? body.carries : body.sequences);
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (has_result[i]) body.results.push_back(whole.results[i]);
  }
  op = scan_of(std::move(body), scan.length, scan.reverse);
}

Exprs PrunedScan::apply(const Exprs& all) const {
  Exprs operands;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (has_operand[i]) operands.push_back(all[i]);
  }
  const Exprs made = make_all(op, std::move(operands));
  Exprs results(has_result.size());
  for (std::size_t i = 0, next = 0; i < results.size(); ++i) {
    if (has_result[i]) results[i] = made[next++];
  }
  return results;
}

}  // namespace tutti::detail
