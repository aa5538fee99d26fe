// Checking a call's arguments against a function, and working out who gets which rows.
#pragma once

#include <span>
#include <vector>

#include "compile/definition.hpp"
#include "master/selection.hpp"
#include "master/state.hpp"

namespace tutti::detail {

// Its vectors keep their capacity from call to call.
struct Binding {
  struct Part {  // One rank's.
    Extents extents;
    Picked variable_rows;  // Of its sliced variables.
  };

  std::vector<Array> inputs;
  Picked batch;  // Of the sliced inputs.
  std::int64_t slices = 1;
  Mesh team;
  std::vector<std::int64_t> rows;  // By replica.
  std::vector<Part> parts;         // By rank.

  // `stored` is in the order of Definition::variables. Throws Error for any misuse.
  void bind(const Definition& function, std::span<Stored* const> stored, const Arguments& arguments,
            const CallOptions& options, Mesh arrangement);
  // What holds across the ranks.
  void check(const Requirements& requirements, const CallOptions& options) const;

 private:
  const Expr* bind_inputs(const Definition& function, const Arguments& arguments,
                          const CallOptions& options);
  void bind_rank(const Definition& function, std::span<Stored* const> stored,
                 const CallOptions& options, const Expr* sliced_input, int rank);

  void bind_row_counts(const Definition& function);

  std::vector<Array> numbers_;  // By input: where a number that is passed for it is put.
};

// What the ops took on trust about one rank's extents.
void check_assumptions(const Requirements& requirements, Extents extents);

}  // namespace tutti::detail
