// Lets a call run on rows of sliced variables that are not where the batch needs them, or update
// only some of their rows. The schedule knows nothing of this. It sees variables that are exactly
// the batch, in buffers that belong to this class:
//
//   fetch        copies the chosen rows from the ranks that hold them to the ranks that run them
//   (the call)   reads those, and writes the batch's new rows
//   write_back   copies the new rows into the next value of each variable, in a Transaction
#pragma once

#include "master/call/binding.hpp"
#include "master/variables/row_mover.hpp"
#include "master/variables/transaction.hpp"

namespace tutti::detail {

// A Callable keeps one for all its calls, so that batches of one size reuse the same buffers.
class BatchBuffers {
 public:
  struct Call {
    Runtime& runtime;
    const Definition& function;
    const Binding& binding;
    const CancelToken* cancel;
  };

  // This also makes the buffers for the new rows. Throws Error if those could not be written back.
  void fetch(const Call& call);
  // `variable` is an index into Definition::variables, and `rank` is one that runs the call.
  BufferHandle old_rows(std::size_t variable, int rank) const {
    return old_[variable][rank].handle;
  }
  BufferHandle new_rows(std::size_t variable, int rank) const {
    return new_[variable][rank].handle;
  }
  void write_back(const Call& call, Transaction& transaction);
  // Frees the buffers that are too large to be kept for the next call.
  void trim() noexcept;

 private:
  using ByRank = std::vector<DeviceBuffer>;
  std::vector<ByRank> old_, new_;  // By variable.
  ByRank scratch_;                 // See RowMover.
};

}  // namespace tutti::detail
