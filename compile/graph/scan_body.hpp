// The graph that a scan runs at each step. It is closed: it reads only its parameters, which stand
// for the scan's operands. So passes on the outer graph see one op, and the same passes can run on
// the body as a graph of its own.
//
//   h, hs = scan(h0, xs, w)         carry 0, step of 0, outside 0 = parameter
//                                   %0 = tanh(add(step of 0, matmul(carry 0, outside 0)))
//                                   results: %0 as the next carry, and %0 as an output
#pragma once

#include "compile/graph/graph.hpp"

namespace tutti::detail {

struct ScanBody {
  // A graph whose outputs are the results and then the parameters, so it has even the unused ones.
  Graph graph() const;
  // This body, with the outputs of a graph that `graph` gave and passes have rewritten.
  ScanBody rewritten(const Graph& graph) const;

  Exprs parameters;  // By operand: the carries, then the sequences, then values from outside.
  Exprs results;     // By result: the next carries, then one step of each stacked output.
  int carries = 0;
  int sequences = 0;
};

op::Scan scan_of(ScanBody body, Dim length, bool reverse);

// By node of `graph`, which is the body's: whether the wanted results depend on it, in this step or
// through a carry in an earlier one. With `by_gradient`, only paths that a gradient takes count.
std::vector<bool> find_needed(const ScanBody& body, const Graph& graph,
                              const std::vector<bool>& wanted, bool by_gradient = false);

// The part of a scan that some of its results need.
struct PrunedScan {
  PrunedScan(const op::Scan& scan, const std::vector<bool>& wanted);
  // Runs it on those of `all` operands that it needs. A result that it lacks is left empty.
  Exprs apply(const Exprs& all) const;

  op::Scan op;
  std::vector<bool> has_operand, has_result;  // By those of the whole scan.
};

}  // namespace tutti::detail
