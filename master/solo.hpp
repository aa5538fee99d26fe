// A call that the master makes alone, on a team of several. It stands for one device, so it reads
// all the rows of a sliced variable, and its updates are those of the whole team.
#pragma once

#include <span>
#include <vector>

#include "compile/definition.hpp"
#include "master/transfer.hpp"

namespace tutti::detail {

class Solo {
 public:
  // While it lives, `stored`, which is as Definition::variables, has the master hold whole what is
  // sliced.
  Solo(TeamState& team, const Definition& function, std::vector<Stored*>& stored,
       const CallOptions& options);
  Solo(const Solo&) = delete;
  ~Solo() { stored_.swap(teams_); }

  // Each worker's `local_batch`, as rows of the whole.
  const CallOptions& options() const { return options_; }
  // Gives the team the new values, one for each update: all of them, or none.
  void commit(std::span<const Update> updates, std::span<const Array> values);

 private:
  void join_local_batches(const Shared& variable);
  void split(Writes& writes, const Shared& variable, const Array& value);

  TeamState& team_;
  std::vector<Stored*>& stored_;
  std::vector<Stored*> teams_;  // What `stored_` was.
  std::vector<Stored> wholes_;
  CallOptions options_;
};

}  // namespace tutti::detail
