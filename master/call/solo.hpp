// Function::solo on a team of several: the master works alone, and stands for one device. So it
// must see all the rows of each sliced variable, and its updates must then reach the whole team.
#pragma once

#include <span>
#include <vector>

#include "master/call/binding.hpp"
#include "master/variables/transaction.hpp"

namespace tutti::detail {

class SoloCall {
 public:
  // Gathers each sliced variable into a temporary one, of which rank 0 has all the rows.
  SoloCall(VariableStore& store, const Definition& function, BoundVariables stored,
           const CallOptions& options);
  SoloCall(const SoloCall&) = delete;

  // The call runs with these in place of the team's variables and the caller's options. The options
  // have each worker's `local_batch` joined into one selection.
  BoundVariables variables() const { return variables_; }
  const CallOptions& options() const { return options_; }

  // Gives the team the master's new values, one for each update: all of them, or none.
  void commit(std::span<const Update> updates, std::span<const std::map<int, Array>> values);

 private:
  void join_local_batches(const Shared& variable);

  VariableStore& store_;
  std::vector<StoredVariable*> variables_;
  std::vector<StoredVariable> gathered_;
  CallOptions options_;
};

}  // namespace tutti::detail
