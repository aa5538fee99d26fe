// Decides what the batch of a call is: which rows it takes of each sliced input and variable, and
// how many of them each replica runs. It is a part of Binding, and sends nothing to any rank.
//
// Row k of the batch is the k-th chosen row of every sliced input and variable. The rows of a
// variable are numbered through the ranks in order, as Team::get joins them. If those that a rank
// must run lie on other ranks, they are fetched before the call (see batch_buffers.hpp).
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compile/definition.hpp"
#include "master/row_selection.hpp"
#include "master/variables/store.hpp"

namespace tutti::detail {

// The storage of a function's variables, in the order of Definition::variables.
using BoundVariables = std::span<StoredVariable* const>;

// A Callable reuses one Batch for all its calls, so that the vectors keep their capacity.
class Batch {
 public:
  // The option that chooses a sliced variable's rows.
  enum class Option : std::uint8_t { none, batch, local_batch };
  // How a call uses one sliced variable.
  struct Use {
    Option chosen_by = Option::none;
    bool fetched = false;       // Its rows are copied to the ranks that run them, before the call.
    bool written_back = false;  // Its new rows are copied to the ranks that hold them, afterwards.
    // By rank of the team: the rows taken of that rank's part. It is not set for a variable of
    // which `batch` chooses, unless the team is of one rank.
    std::vector<RowSelection> local{};
  };

  // `mesh` has the ranks that run the call, which may be only rank 0. Throws Error for any misuse.
  void choose(const Definition& function, std::span<const Array> inputs, BoundVariables variables,
              const CallOptions& options, Mesh mesh);

  // For CallOptions::own_rows, after `choose`: makes the batch that of all the hosts.
  void join_hosts(const Definition& function, Cluster& cluster, Mesh mesh);

  // The rows that the team reads of a sliced input. Of joined hosts, only this one's part is valid.
  RowSelection rows_of(const Definition& function, std::size_t input) const {
    return function.is_minibatch(function.inputs()[input]) ? RowSelection{-rows_before_, count}
                                                           : chosen;
  }

  // For a fingerprint: " and local rows 0 to 8", or nothing if no variable is read in its parts.
  std::string describe_local_rows() const;

  bool has_rows = false;    // Whether anything is sliced. If not, each replica counts as one row.
  bool moves_rows = false;  // Whether any variable is fetched or written back.
  RowSelection chosen;      // The rows that `batch` chooses of the data set.
  std::int64_t count = 0;   // The rows of the whole batch.
  std::vector<std::int64_t> rows;     // By replica.
  std::vector<std::int64_t> by_host;  // The rows that each host gave, if they were joined.
  std::vector<Use> uses;  // By Definition::variables. Only sliced variables have one set.

 private:
  struct Call;
  void choose_from_data_set(const Call& call);
  void choose_local_rows(const Call& call);
  void count_rows(const Call& call, const Expr& source, std::int64_t given, Option chosen_by);
  void divide(const Call& call);
  void refuse_repeats(const Call& call);

  std::int64_t rows_before_ = 0;  // Those of the earlier hosts, if they were joined.
  std::vector<std::int64_t> joined_indices_;
  const Expr* counted_ = nullptr;     // The input or variable that gave `count`.
  std::vector<std::int64_t> sorted_;  // Working memory for `refuse_repeats`.
};

}  // namespace tutti::detail
