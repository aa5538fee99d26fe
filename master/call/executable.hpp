// A function is compiled anew for each way in which it is called, such as for each choice of
// outputs. An Executable is one such compilation, with its schedules in shared memory for the ranks
// to load, and the ExecutableCache keeps them for later calls.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "compile/definition.hpp"
#include "master/call/plan_choice.hpp"

namespace tutti::detail {

// How a call divides its work, apart from dividing its rows.
struct Strategy {
  bool several_slices = false;
  // The ranks do different work. In a function with stages or experts each runs its own; in any
  // other, each computes one shard of each large update (see compile/passes/shard_updates.cpp).
  bool partitioned = false;
  bool as_written = false;  // No op is fused or moved.
  bool in_place = false;    // These three are as in ScheduleOptions.
  bool sparse_lookups = false;
  bool recomputes = false;
};

class Executable {
 public:
  Executable(Runtime& runtime, Compiled result, Mesh mesh);

  command::ScheduleRef schedule_for(int rank) const {
    return serialized_[index_for(rank)].reference;
  }
  // Returns what the workspace of a rank must hold for this call. The first time that it sees
  // the call's extents, it checks them, and throws Error if the ops cannot take them.
  MemoryUse workspace(const command::Call& call, int rank, bool cpu_device);

  // The first rank's activations under the replicated plan. It throws likewise.
  std::size_t activation_bytes(const Binding& binding);

  const Compiled compiled;
  PlanChooser plans;
  std::string digest;  // Identifies the schedules in a fingerprint.
  // Where each of Definition::variables must be. One that is not used may stay where it is.
  std::vector<std::optional<Owners>> owners;

 private:
  struct Serialized {
    Block bytes;
    ResourceId id;
    command::ScheduleRef reference;
  };
  std::size_t index_for(int rank) const { return serialized_.size() == 1 ? 0 : rank; }

  std::vector<std::shared_ptr<const ConstantPool::Constant>> constants_;
  std::vector<Serialized> serialized_;  // One for each of Compiled::schedules.
  // The extents in a key include the rank, so each set of shapes takes one entry for each rank.
  std::map<command::PlanKey, MemoryUse> workspaces_;
  std::map<Extents, std::size_t> activations_;
  std::size_t most_workspace_sizes_;
  command::PlanKey key_;  // It is kept so that a look-up allocates nothing.
};

class ExecutableCache {
 public:
  // `outputs` is as in CallOptions. `mesh` is the team's, if the strategy is partitioned.
  Executable& get(Runtime& runtime, const Definition& function, const std::vector<int>& outputs,
                  Strategy strategy, Mesh mesh);

 private:
  // By the six bits of a Strategy, and then by outputs.
  std::array<std::map<std::vector<int>, Executable>, 64> cached_;
};

}  // namespace tutti::detail
