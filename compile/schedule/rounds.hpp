// When the nodes of a graph run. Every rank comes to the same answers.
#pragma once

#include "compile/passes/place.hpp"

namespace tutti::detail {

// Whether it takes a term from each micro-batch.
bool needs_loop(const Expr& value);
// Whether a value is complete only after a round of communication.
bool ends_round(const Expr& value);

// What can run between two rounds, each in order. Communication is put off for as long as its users
// allow, so that few rounds carry it all, and few passes recompute the same rows.
std::vector<Exprs> assign_rounds(const Exprs& order);

// Throws Error if several slices would take too many passes over the rows. It is asked before the
// graph is fitted to a team, so that all teams give the same answer.
void limit_loops(const Exprs& order);

// Step::time for each node of a pass over the micro-batches.
std::unordered_map<const Node*, int> assign_times(const Exprs& pass, const PlacedGraph& placement,
                                                  int stages);

}  // namespace tutti::detail
