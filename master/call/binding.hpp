// The first step of a call: checks its arguments against the function, gives each symbol in the
// function's dims its value, and splits the rows among the ranks. It sends nothing to any rank.
#pragma once

#include <span>
#include <vector>

#include "compile/definition.hpp"
#include "master/row_selection.hpp"
#include "master/variables/store.hpp"

namespace tutti::detail {

// The storage of a function's variables, in the order of Definition::variables.
using BoundVariables = std::span<StoredVariable* const>;

// A Callable reuses one Binding for all its calls, so that the vectors keep their capacity.
struct Binding {
  struct OnRank {
    Extents extents;
    RowSelection variable_rows;  // The rows that the rank reads of its sliced variables.
  };

  BoundVariables variables;
  std::vector<Array> inputs;
  RowSelection batch;  // The rows that the team reads of the sliced inputs.
  std::int64_t slices = 1;
  Mesh mesh;                       // The ranks that take part: only rank 0, in a solo call.
  std::vector<std::int64_t> rows;  // By replica.
  std::vector<OnRank> ranks;

  // Throws Error for any misuse.
  void bind(const Definition& function, BoundVariables stored, const Arguments& arguments,
            const CallOptions& options, Mesh team);
  // Checks those requirements of the compiled function that concern the team as a whole.
  void check(const Definition& function, const Requirements& requirements,
             const CallOptions& options) const;

 private:
  const Expr* bind_inputs(const Definition& function, const Arguments& arguments,
                          const CallOptions& options);
  void bind_rank(const Definition& function, const CallOptions& options, const Expr* sliced,
                 int rank);
  void bind_row_counts(const Definition& function);

  std::vector<Array> numbers_;  // By input: the array that holds a number given as its argument.
};

// Checks what the ops had to assume about one rank's extents when the graph was built.
void check_assumptions(const Requirements& requirements, Extents extents);

}  // namespace tutti::detail
