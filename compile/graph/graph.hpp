// A graph as the passes see it, and the one way in which they change it.
#pragma once

#include <functional>
#include <unordered_map>

#include "compile/graph/node.hpp"

namespace tutti::detail {

// All that its roots depend on. A function's roots are its outputs, then its updates' values.
using Graph = Exprs;

// Gives the results that take a node's place, from the node and its inputs in the new graph.
using Rule = std::function<Exprs(const Expr& old, Exprs inputs)>;

// Applies `rule` to every node in order, under that node's origin. New nodes are so made in the old
// order, which keeps steps that the user wrote together close together.
Graph rewrite(const Graph& graph, const Rule& rule);
// The node again, on other inputs.
Exprs rebuild(const Expr& old, Exprs inputs);

// How often each node is an input or a root.
std::unordered_map<const Node*, int> count_uses(const Graph& graph, const Exprs& order);

}  // namespace tutti::detail
