// The master's handle on its supervisor: a clean copy of the program, taken at the first fork, that
// forks, watches and reaps the workers of every team.
#pragma once

#include <chrono>
#include <memory>

#include "core/descriptor.hpp"
#include "core/own_descriptor.hpp"
#include "shmem/control_block.hpp"

namespace tutti::detail {

// Requests get no answer: what comes of them shows on the control block.
struct Request {
  enum class Kind : int { spawn, kill };
  Kind kind;
  int rank;
  ControlBlock* control;
  std::chrono::milliseconds warn_after;  // How long the team may stall before a warning.
};

class Supervisor {
 public:
  // This process's supervisor. A new one is forked only if there is none yet, or it has died.
  static std::shared_ptr<Supervisor> current();

  // A fork after MPI_Init can corrupt memory on RDMA networks.
  static constexpr const char* lost_under_mpi =
      "a supervisor process has died, and no other can be forked once MPI has started; start the "
      "job again from a checkpoint";

  void send(const Request& request) const;
  // Once it is not, all its workers have been killed too.
  bool alive() const;
  // For one that no longer carries out requests. Returns when it and its workers are gone.
  void kill();
  bool was_cut_off() const { return !socket_; }  // The program has closed its descriptor.
  int pid() const { return pid_; }

 private:
  Supervisor();

  int owner_;
  int pid_ = 0;
  OwnDescriptor socket_;
};

// The supervisor's side. Ends the process, and all workers, when the master has ended.
[[noreturn]] void supervise(Descriptor socket, int master);

}  // namespace tutti::detail
