// Deciding which ranks compute each value and hold each variable.
#pragma once

#include <optional>
#include <span>

#include "compile/graph/graph.hpp"

namespace tutti::detail {

struct PlacedGraph {
  Placement site_of(const Expr& value) const;  // Of its node. One that is not listed is everywhere.

  Graph graph;
  std::unordered_map<const Node*, Placement> sites{};
  std::vector<Placement> roots{};  // Where each is to be delivered.
};

// Gives every node a site, and puts an op::Move wherever a value is needed outside its own. The
// last roots are the next values of `updated`, and the others are results.
PlacedGraph place(const Graph& graph, std::span<const Expr> updated, int stages);

// Whether the ranks write this result in place, each its own rows. `uses` counts the root.
bool gathers_into_result(const Expr& root, int uses);

}  // namespace tutti::detail
