// Finds the updates that can overwrite their variables. The scheduler puts those last, in a section
// of their own, which the ranks run only once the rest of the call has succeeded everywhere.
#pragma once

#include "compile/graph/graph.hpp"

namespace tutti::detail {

// By node of a fused graph: whether it may write each of its results over the variable that the
// result updates. Such nodes cannot fail, and may run in any order, on any parts of their elements.
// The exception is an op::ReplaceRows, which must follow the update, if any, of its whole table.
std::vector<bool> find_in_place(const Graph& graph);

}  // namespace tutti::detail
