// The supervisor is a clean copy of the program, taken at the first tutti::fork. It forks, watches
// and reaps the workers of every team, so that even a worker that is started late comes from that
// image. Under a binding it is a helper (core/helper.hpp) in place of a copy. Supervisor is the
// master's handle on the process, and `supervise` is its main function.
#pragma once

#include <chrono>
#include <memory>

#include "core/descriptor.hpp"
#include "core/own_descriptor.hpp"
#include "shmem/control_block.hpp"
#include "tutti/binding.hpp"

namespace tutti::detail {

// A request gets no answer: its outcome shows in the worker's RankState.
struct SupervisorRequest {
  enum class Kind : int { spawn, kill };
  Kind kind;
  int local_rank;
  ControlBlock* control;
  std::chrono::milliseconds warn_after;  // How long the team may stall before a warning.
};

class Supervisor {
 public:
  // Returns this process's supervisor. A new one is forked only if there is none yet, or it has
  // died.
  static std::shared_ptr<Supervisor> current();

  // A fork after MPI_Init can corrupt memory on RDMA networks.
  static constexpr const char* lost_under_mpi =
      "a supervisor process has died, and no other can be forked once MPI has started; start the "
      "job again from a checkpoint";

  // A helper sends this when it has started, or else what went wrong.
  static constexpr const char* ready = "ready";

  void send(const SupervisorRequest& request) const;
  // When the supervisor dies, the kernel kills all its workers too.
  bool alive() const;
  // Ends a supervisor that no longer carries out requests. Returns when its workers are gone too.
  void kill();
  bool was_cut_off() const { return !socket_; }  // The program has closed its descriptor.

 private:
  Supervisor();
  void start_as_fork(const OwnDescriptor& far_end);
  void start_as_helper(OwnDescriptor far_end);

  int owner_;  // The process that forked it.
  int pid_ = 0;
  OwnDescriptor socket_;
};

// Serves requests until the master has ended, and then kills all workers and exits.
[[noreturn]] void supervise(Descriptor socket, int master, const binding::WorkerHooks& hooks);

}  // namespace tutti::detail
