// What a Team and its Functions share, and the lock through which they reach it. This is the top of
// the master, whose layers are, from the bottom:
//
//   runtime.hpp  runs one command on all ranks, through cluster/, memory/, process/ and trace/
//   variables/   stores the variables' values, and changes them in transactions
//   call/        turns a call of a Function into commands; start at call/callable.hpp
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "compile/registry.hpp"
#include "master/variables/store.hpp"

namespace tutti::detail {

class Callable;

class TeamState {
 public:
  explicit TeamState(const ForkOptions& options);  // Starts the workers.
  ~TeamState();

  // Stops the workers, and frees the variables. Functions that are left then throw.
  void close() noexcept;
  // Throws Error in a kernel or task, and in a forked child.
  void require_usable_here() const;
  // This takes no TeamLock, so that one thread may ask while another's call is stuck.
  std::vector<int> pids() const;

  // These never change, need no lock, and outlast `close`.
  DeviceAssignment assignment;
  Topology topology;
  const std::uint64_t seed;

  // These need a TeamLock.
  std::uint32_t functions_made = 0;
  // Counts calls and restarts. A batch that is copied ahead serves only the next turn.
  std::uint64_t turns = 0;
  WeakRegistry<Callable> functions;
  std::shared_ptr<void> prompt_state;           // What was defined at the prompt.
  const CancelToken* default_cancel = nullptr;  // The prompt's token, for calls that bring none.

 private:
  friend class TeamLock;

  const int process_;  // The one that forked the team.
  std::mutex mutex_;
  // The thread that holds a TeamLock. `close` only asks whether that is its own thread, whose
  // stores it always sees, so no ordering is needed.
  std::atomic<std::thread::id> locked_by_;
  // Both are null once the team is closed.
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<VariableStore> store_;
};

// Gives one thread the team for one operation. Throws Error where the team may not be used.
class TeamLock {
 public:
  enum class Workers { required, may_be_lost };  // With `required`, it throws any WorkerLost.

  explicit TeamLock(TeamState& team, Workers workers = Workers::required);
  TeamLock(const TeamLock&) = delete;
  ~TeamLock();

  Runtime& runtime() const { return *team_.runtime_; }
  VariableStore& store() const { return *team_.store_; }

 private:
  TeamState& team_;
  std::unique_lock<std::mutex> lock_;
  std::unique_lock<Cluster> cluster_lock_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace tutti::detail
