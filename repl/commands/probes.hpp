// A probe is a value inside a function that `check` can make an output, to see where two runs of
// the function first differ.
#pragma once

#include <string>
#include <vector>

#include "compile/graph/graph.hpp"

namespace tutti::detail::prompt {

struct Probe {
  Expr value;
  std::string description;  // The op that computes it, with its line.
};

// Returns the results of the ops, in the order in which they are computed.
std::vector<Probe> probes_of(const Exprs& roots);
// For a result of `grad`, returns the intermediate gradients in the order in which they are
// computed. For any other value it returns none.
std::vector<Probe> probes_within(const Expr& gradient);

}  // namespace tutti::detail::prompt
