// Makes an op::Scan out of ordinary expressions for one step. The public `scan` uses it, and so
// does the gradient of a scan, which is another scan. Ask for the parameters, build the step from
// them and from any other values, and call `finish`. That closes the body:
//   - What depends on no parameter is computed once, outside, and becomes an operand.
//   - A random op draws for all the steps at once, outside, and becomes a sequence. So its numbers
//     depend on neither workers nor slices, and the gradient sees them again.
//   - The carries, and whatever is costly to compute again, become further outputs for the gradient
//     to read. The pass compile_scans drops those that nothing reads.
#pragma once

#include <map>

#include "compile/graph/scan_body.hpp"

namespace tutti::detail {

class ScanTracer {
 public:
  ScanTracer(Dim length, bool reverse);

  // These two return the parameter that stands for the operand.
  Expr carry(const Expr& initial);
  Expr step_of(const Expr& sequence);
  // The sequence for which `value` stands, if it is such a parameter, and else an empty Expr.
  Expr sequence_behind(const Expr& value) const;

  // `next` is by carry. Returns the final carries, and then the stacked outputs.
  Exprs finish(const Exprs& next, const Exprs& outputs);

 private:
  struct Operands {
    Expr add(const char* kind, const Expr& value, Dims dims);
    Exprs values, parameters;
  };
  using Key = std::pair<std::uint64_t, int>;  // A value's serial and index.

  Exprs traced_nodes(const Exprs& roots) const;
  void close(const Expr& traced);
  Expr inside(const Expr& value);

  Dim length_;
  bool reverse_;
  std::uint64_t first_serial_;  // Nodes that are older were not made for this step.
  Operands carries_, sequences_, outside_;
  std::map<std::uint64_t, Exprs> varying_;  // By a traced node's serial: its results in the body.
  std::map<Key, Expr> invariant_;           // What stands for each other value in the body.
  Exprs costly_;
};

}  // namespace tutti::detail
