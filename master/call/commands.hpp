// Turns a bound call into one Call command for each rank or, in the shared plan, one for them all.
// A command tells its rank which schedule to run, where to read its inputs and variables, and where
// to write its updates and results.
#pragma once

#include "master/call/batch_buffers.hpp"
#include "master/call/executable.hpp"
#include "master/variables/transaction.hpp"

namespace tutti::detail {

// A shared array may also lie in the arena of a parent process. This process's workers do see that
// memory, but it is not this process's to pin or to count on.
bool in_arena(const Array& array);
// Copies the indices, if there are any, to where the ranks can read them.
const std::int64_t* stage_indices(DeviceMemory& memory, const RowSelection& rows,
                                  std::optional<Group> users = {});

// Each step fills its part of the Runtime's commands. They are meant to be taken in this order.
struct CallBuilder {
  // Gives each variable that is updated in place the buffers that its writers need.
  void claim_in_place(Transaction& transaction, Sharing sharing);
  void add_inputs();
  void add_variables();
  void add_schedules(std::uint64_t random_key);
  // Reserves a buffer for each new value in `transaction`, which the caller may commit once the
  // commands have succeeded.
  void add_updates(Transaction& transaction);
  MemoryUse size_workspaces(Sharing sharing);  // Returns what they hold on this host.
  void add_workspaces(Sharing sharing);
  // Returns the arrays that the ranks will fill, and lists them for the hosts to merge afterwards.
  std::vector<Array> add_results(Cluster::Merge& merge, Sharing sharing);

  // In the shared plan this one takes the place of the four after `claim_in_place`.
  void add_shared(Sharing sharing, std::uint64_t random_key, Transaction& transaction);

  command::Call& call_of(int rank) const { return runtime.action<command::Call>(rank); }

  Runtime& runtime;
  Definition& function;
  const Binding& binding;
  const BatchBuffers& batch_buffers;
  Executable& executable;
};

}  // namespace tutti::detail
