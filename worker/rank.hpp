// A Rank is one member of a team, and the way into worker/. It carries out the master's commands on
// its device. The master is rank 0 too, and runs the same code as the worker processes.
//
// A call goes through the subfolders like this:
//   plan/     reads the function's Schedule, and binds it to the call's shapes as a Plan;
//   run/      goes through the plan's steps and micro-batches, and also runs tasks;
//   thunks/   prepares and runs each kind of step;
//   backend/  does whatever differs between a CPU and a GPU;
//   trace/    times the steps and checks them for NaNs, if the master asks for that.
#pragma once

#include <memory>

#include "device/device.hpp"
#include "shmem/mailbox.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

class Rank {
 public:
  explicit Rank(Mailbox& mailbox);
  ~Rank();

  // Carries out a command that all ranks were given, and reports the outcome in the mailbox.
  void execute(const Command& command) noexcept;
  // Carries out a command that needs no other rank. A failure is thrown to the caller.
  void execute_alone(const Command& command);

 private:
  struct Runtime;
  void perform(const Command& command, bool alone);
  void drain(bool alone) noexcept;

  Mailbox& mailbox_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Runtime> runtime_;  // It is null until a command::Open has succeeded.
};

// The main loop of a worker process, which the supervisor enters just after it forks one. It
// carries out the master's commands until one says to stop, and the caller then ends the process.
// `local_rank` is the worker's index among the ranks of this host.
void serve(ControlBlock& control, int local_rank);

}  // namespace tutti::detail
