// What the arguments of a call must satisfy, beyond the dims that its inputs declare. The compiler
// reads this off the graph, and the master checks it before any rank starts. Each requirement keeps
// the origin of an op that needs it, for the error message.
#pragma once

#include <map>
#include <optional>
#include <unordered_set>

#include "compile/graph/graph.hpp"

namespace tutti::detail {

struct Requirements {
  struct Check {
    Assumption assumption;
    Origin origin;
    std::string operands;
  };

  // `graph` has been legalized but not simplified, which could drop an op and its assumptions.
  static Requirements of(const Graph& graph);
  void add(const Graph& graph, std::unordered_set<std::string>& known_checks);
  // Requires the symbols of this node's types to have the same values on all ranks.
  void require_equal_extents(const Node& node);

  std::vector<Check> checks;
  std::map<Symbol, Origin> combined;  // Symbols that must have the same value on all ranks.
  std::map<Symbol, Origin> derived;  // Those whose formulas the master must evaluate for the ranks.
  std::optional<Origin> some_rows;   // The batch must not be empty.
  std::optional<Origin> one_slice;   // `slices` must be 1.
  // A sum or product over the team. With nothing sliced it counts each worker's value once, so two
  // ranks must not hold the same value of a variable as their own.
  std::optional<Origin> distinct_copies;
};

}  // namespace tutti::detail
