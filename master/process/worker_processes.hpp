// Starts and stops the worker processes of one team on this host, by asking the supervisor and
// watching the control block. Ranks here are local, and start at 1 because 0 is the master.
#pragma once

#include <memory>

#include "master/process/supervisor.hpp"

namespace tutti::detail {

class WorkerProcesses {
 public:
  WorkerProcesses(std::shared_ptr<Supervisor> supervisor, ControlBlock& control);

  const Supervisor& supervisor() const { return *supervisor_; }
  void replace_dead_supervisor();

  std::vector<int> ended() const;  // The ranks that have no process.
  // These two return at once.
  void spawn(int rank, std::chrono::milliseconds stall_warning);
  void kill(int rank) { supervisor_->send({SupervisorRequest::Kind::kill, rank, &control_, {}}); }

  // After a loss, returns once every worker has left the current command or is dead.
  void stop_command();
  // After `stop_command`: waits until the worker has finished its command, and returns true, or
  // until the kernel says that it is dead. That its supervisor has gone is no proof yet.
  bool finishes_before_death(int rank);
  // Returns once every worker is gone. Those that do not exit within `grace` are killed.
  void stop_all(Clock::duration grace);
  // Waits until the kernel has torn down every dead worker. Until then its GPU's memory is taken,
  // its GPU may still write to pinned pages, and the supervisor has yet to write its RankState.
  void await_teardowns();

 private:
  void stop(Clock::duration grace, bool idle_ones_too);
  void give_up_supervisor();
  std::span<RankState> workers() const { return control_.rank_states().subspan(1); }

  std::shared_ptr<Supervisor> supervisor_;
  ControlBlock& control_;
};

}  // namespace tutti::detail
