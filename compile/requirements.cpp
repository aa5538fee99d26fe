#include "compile/requirements.hpp"

#include <algorithm>

#include "compile/graph/scan_body.hpp"
#include "core/archive.hpp"

namespace tutti::detail {
namespace {

// Whether the node counts the team's rows. Each worker multiplies that count by its own value of
// any other symbol, so all must agree on those.
bool counts_team_rows(const Node& node) {
  if (const auto* extent = node.as<op::Extent>())
    return std::ranges::count(symbols_in(extent->dim), Symbol::team_rows) > 0;
  const auto* iota = node.as<op::Iota>();
  return iota != nullptr && iota->rows_before == work::RowsBefore::in_team &&
         rows_in(iota->count) > 0;
}

void add_collective(Requirements& needs, const Node& node, const op::Collective& collective) {
  const Reduce reduce = collective.reduce;
  if (reduce == Reduce::none) needs.one_slice = node.origin;
  if (collective.scope != Level::team) return;
  needs.require_equal_extents(node);
  if ((reduce == Reduce::max || reduce == Reduce::min) && !needs.some_rows)
    needs.some_rows = node.origin;
  if (reduce == Reduce::sum || reduce == Reduce::prod) needs.distinct_copies = node.origin;
}

}  // namespace

Requirements Requirements::of(const Graph& graph) {
  Requirements needs;
  std::unordered_set<std::string> known_checks;
  needs.add(graph, known_checks);
  return needs;
}

void Requirements::add(const Graph& graph, std::unordered_set<std::string>& known_checks) {
  Writer key;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const Assumption& assumption : node.assumptions) {
      key.clear();
      key(assumption.have, assumption.need, assumption.at_least);
      if (!known_checks.insert(key.bytes()).second) continue;
      checks.push_back(
          {assumption, node.origin, join_strings(map_to_vector(node.inputs, describe), " and ")});
    }
    if (const auto* scan = node.as<op::Scan>()) add(scan->body->graph(), known_checks);
    for (const Dim dim : dims_in(node)) {
      for (const Symbol factor : factors_in(dim)) {
        if (is_derived(factor)) derived.emplace(factor, node.origin);
      }
    }
    if (const auto* collective = node.as<op::Collective>())
      add_collective(*this, node, *collective);
    if (!counts_team_rows(node)) continue;
    require_equal_extents(node);
    const auto* extent = node.as<op::Extent>();
    if (extent != nullptr && extent->is_divisor && !some_rows) some_rows = node.origin;
  }
}

void Requirements::require_equal_extents(const Node& node) {
  for (const Symbol symbol : symbols_in(node)) {
    if (symbol != Symbol::rows) combined.emplace(symbol, node.origin);
  }
}

}  // namespace tutti::detail
