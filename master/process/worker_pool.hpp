// A team's ranks on this host: the master, which is local rank 0, and its worker processes. The
// pool gives each rank its command, runs the master's own, and turns what went wrong on any rank
// into an exception. Its public members number ranks as the team does.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "master/memory/device_memory.hpp"
#include "master/process/watchdog.hpp"
#include "worker/rank.hpp"

namespace tutti::detail {

// The WorkerLost for a worker that died or timed out. Its message advises a restart, and this type
// lets the prompt word that advice in its own terms.
class WorkerDied : public WorkerLost {
 public:
  explicit WorkerDied(const Failure& failure)
      : WorkerLost(failure.rank, describe(failure, "call Team::restart")), cause(failure) {}
  static std::string describe(const Failure& failure, const char* how_to_restart) {
    return cat(failure.message, "; ", how_to_restart, " to go on", failure.backtrace);
  }

  Failure cause;
};

class WorkerPool {
 public:
  // Returns when every rank has opened its device.
  WorkerPool(const ForkOptions& options, std::shared_ptr<Supervisor> supervisor, Cluster& cluster,
             const DeviceMemory& memory);
  WorkerPool(const WorkerPool&) = delete;
  ~WorkerPool();

  std::vector<int> pids() const;  // By local rank.
  // The size of the result that a rank keeps after a RunTask command.
  std::size_t reply_bytes(int rank) const {
    return control_[rank - control_.first_rank()].reply_bytes;
  }

  // Throws WorkerLost if a worker has been lost since the last restart.
  void require_whole();

  // Gives each local rank its command, and returns when the ranks of all hosts have succeeded.
  // Throws WorkerError, WorkerLost or Cancelled; even then no worker touches any memory afterwards.
  // The hosts must have agreed on the command. Only the first `ranks` are woken, and those beyond
  // the end of `commands` get its last one.
  void run(std::span<const Command> commands, const CancelToken* cancel, int ranks);
  // The same for a command that rank 0 carries out alone.
  void run_on_master(const Command& command, const CancelToken* cancel);

  // Has the ranks commit the calls that `run` has just finished. No other host takes part. If a
  // worker is lost meanwhile, the commit is completed all the same, and the next command reports
  // the loss. Throws WorkerError only if a device fails.
  void commit(std::span<Command> commands, int ranks);

  // Replaces the lost workers. First it tells `replacing` their ranks, those of other hosts too.
  void restart(const std::function<void(std::span<const int>)>& replacing);

 private:
  void start(const std::vector<int>& local_ranks);
  void post(std::span<const Command> commands, int ranks);
  std::optional<Failure> run_here(std::span<const Command> commands, const CancelToken* cancel,
                                  int ranks);
  void roll_forward(std::span<const Command> commands, int ranks);
  std::optional<Failure> first_error(int ranks);
  Failure handle_loss();
  [[noreturn]] void raise(const Failure& failure);

  Cluster& cluster_;
  const bool asynchronous_;
  Block control_memory_;
  ControlBlock& control_;
  std::shared_ptr<void> proxy_;
  WorkerProcesses processes_;
  Watchdog watchdog_;
  Mailbox mailbox_;
  std::optional<Rank> master_;
  std::optional<Failure> loss_;  // It is thrown again until the next restart.

  // These three are by local rank.
  std::vector<Command> open_commands_;
  std::vector<ScratchBuffer> messages_;   // Shared memory for the serialized commands.
  std::vector<std::string_view> posted_;  // The part of that in use.
  Writer writer_;
  Block journals_;  // A Journal for each local rank.
};

}  // namespace tutti::detail
