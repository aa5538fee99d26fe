// The first step of a call: checks its arguments against the function, gives each symbol in the
// function's dims its value, and splits the rows among the ranks. It sends nothing to any rank.
#pragma once

#include <vector>

#include "master/call/batch.hpp"

namespace tutti::detail {

// A Callable reuses one Binding for all its calls, so that the vectors keep their capacity.
struct Binding {
  BoundVariables variables;
  std::vector<Array> inputs;
  Batch batch;
  std::int64_t slices = 1;
  Mesh mesh;                     // The ranks that take part: only rank 0, in a solo call.
  std::vector<Extents> extents;  // By rank.
  std::vector<std::int64_t> host_rows;

  // Throws Error for any misuse.
  void bind(const Definition& function, BoundVariables stored, const Arguments& arguments,
            const CallOptions& options, Mesh team, Cluster& cluster);
  // Checks those requirements of the compiled function that concern the team as a whole.
  void check(const Definition& function, const Requirements& requirements,
             const CallOptions& options) const;

  // For the shared plan, in which each host is one replica: sets `host_rows`. Returns false if a
  // host would have none.
  bool divide_among_hosts(const Definition& function, Topology topology);
  // Sets `to` to the extents of such a host, or of one rank if its rows were split over `ranks`.
  void host_extents(Extents& to, int host, int ranks = 1) const;
  // Sets the derived symbols that the ranks need.
  void derive(const Requirements& requirements);

 private:
  void bind_inputs(const Definition& function, const Arguments& arguments);
  void bind_rank(const Definition& function, int rank);
  void bind_row_counts(const Definition& function);

  std::vector<std::size_t> uneven_;  // The variables that have a name, or lack a rank's value.
  std::vector<Array> numbers_;  // By input: the array that holds a number given as its argument.
};

// Checks what the ops had to assume about one rank's extents when the graph was built.
void check_assumptions(const Requirements& requirements, const Extents& largest);

}  // namespace tutti::detail
