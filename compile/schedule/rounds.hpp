// When the nodes of a graph run. A call alternates between computing and communicating, and one of
// each makes a round. With several slices, a round's work on rows is a loop over the micro-batches,
// which for a pipeline follows the 1F1B schedule. All ranks come to the same answers here, so their
// collectives and transfers match.
#pragma once

#include "compile/graph/graph.hpp"

namespace tutti::detail {

using Nodes = std::vector<NodeId>;

// Whether the node takes a term from each micro-batch.
bool needs_loop(const Node& node);
// Whether its value is ready only after its round's communication.
bool ends_round(const Node& node);

// The nodes of each round, in order. A collective is put off for as long as its users allow. So few
// rounds carry all the communication, and few loops compute the same rows again.
std::vector<Nodes> assign_rounds(const Graph& graph);

// Throws Error if several slices would need too many loops over the rows. It is called before the
// graph is fitted to a team, so that all teams accept the same functions.
void limit_loops(const Graph& graph);

// Step::time for the nodes in the body of a loop, by NodeId. Other nodes get -1.
std::vector<int> assign_times(const Graph& graph, const Nodes& body, int stages);

}  // namespace tutti::detail
