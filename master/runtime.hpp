// Runs commands on a team. The Runtime owns the modules that this takes, and is all that the layers
// above it (variables/ and call/) need:
//
//   Cluster       cluster/  the hosts, and their agreement on each command
//   DeviceMemory  memory/   buffers, workspaces and staging memory
//   Tracer        trace/    the ranks' logs, the timeline and the profile
//   WorkerPool    process/  this host's processes
//
// A caller fills in each rank's `action`, and then calls `run`.
#pragma once

#include <memory>
#include <vector>

#include "master/memory/constant_pool.hpp"
#include "master/process/worker_pool.hpp"
#include "master/trace/tracer.hpp"

namespace tutti::detail {

struct RunOptions {
  std::string_view name{};  // Labels the command in the timeline.
  bool solo = false;        // Rank 0 carries out its command, and the others rest.
  const CancelToken* cancel = nullptr;
  int sharing_ranks = 0;  // If set, so many ranks of each host all get the action of its first.
  bool commits = false;  // The commands are calls that have just succeeded. See WorkerPool::commit.
};

class Runtime {
 public:
  explicit Runtime(const ForkOptions& options);

  int size() const { return static_cast<int>(commands_.size()); }
  Cluster& cluster() { return *cluster_; }
  DeviceMemory& memory() { return *memory_; }
  ConstantPool& constants() { return constants_; }
  Tracer& tracer() { return tracer_; }
  WorkerPool& pool() { return pool_; }

  // The action of a rank's next command. If the last was of the same kind, it keeps its contents,
  // so that a repeated call allocates nothing.
  template <class Action>
  Action& action(int rank) {
    return commands_[rank].as<Action>();
  }
  // Has the hosts agree, and runs the commands. Throws what WorkerPool::run throws.
  void run(const Fingerprint& fingerprint, const RunOptions& options = {});
  // Runs `body`, whose commands replace the ranks' calls, and then puts those back.
  void keeping_calls(const std::function<void()>& body);
  // Completes the batch's copies.
  void transfer(TransferBatch& batch, const Fingerprint& fingerprint);

 private:
  Runtime(const ForkOptions& options, const HostResources& own,
          std::shared_ptr<Supervisor> supervisor);

  // The pool comes last, so its workers have stopped before any memory is freed.
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<DeviceMemory> memory_;
  ConstantPool constants_;
  Tracer tracer_;
  std::vector<Command> commands_;  // By rank. Those for other hosts' ranks are not sent.
  WorkerPool pool_;
};

}  // namespace tutti::detail
