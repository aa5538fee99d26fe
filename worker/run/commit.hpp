// The second command of a call that updates variables in place. The first has computed all that
// can fail, on every rank of every host, and has changed nothing. This one runs the schedule's last
// section, whose steps overwrite the variables.
//
// It waits for no other rank, and heeds no abort. On the CPU it goes block by block through a
// Journal, so the master can run it again in place of a rank that has died, and it then goes on
// where that rank stopped. A GPU needs no journal, since a dead worker's copies are lost anyway.
#pragma once

#include "worker/backend/backend.hpp"
#include "worker/trace/observer.hpp"

namespace tutti::detail {

class Commit {
 public:
  // Prepares all launches, so that `run` has nothing left that could fail.
  Commit(const Schedule& schedule, const command::PlanKey& key, const WorkspaceLayout& layout,
         Device& device);
  Commit(const Commit&) = delete;
  ~Commit();

  // Does the share of this local rank. `constants` are as in LoadedSchedule.
  void run(const command::Call& call, int local_rank, std::span<std::byte* const> constants,
           Backend& backend, Observer* observer);

 private:
  class RowReplacer;
  struct Operand;
  struct PreparedStep;

  const Schedule& schedule_;
  std::vector<PreparedStep> steps_;
  std::unique_ptr<Launch> together_;  // On a GPU, it does all the elementwise steps.
  std::vector<void*> addresses_;      // Those of the current step's inputs, and then its outputs.
};

}  // namespace tutti::detail
