// The values inside a function that can be made its outputs, to see where two runs part.
#pragma once

#include <string>
#include <vector>

#include "compile/graph/graph.hpp"

namespace tutti::detail::prompt {

struct Probe {
  Expr value;
  std::string description;  // The op that computes it, with its line.
};

// The results of the ops, in the order in which they are computed.
std::vector<Probe> probes_of(const Exprs& roots);
// For a result of `grad`, the gradients on the way to it, in the same order. Else none.
std::vector<Probe> probes_within(const Expr& gradient);

}  // namespace tutti::detail::prompt
