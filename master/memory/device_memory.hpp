// The master's view of the memory in which the ranks compute. Only the master allocates: variables,
// workspaces, and the staging memory through which data reaches the ranks.
//
// This interface hides the kind of device from the rest of the master, and `open_device_memory` is
// the one place that decides:
// - On the CPU a buffer is a block of the arena. The master reads and writes it directly, several
//   ranks may share it, and it survives a worker's death.
// - On a GPU a buffer is a ResourceId. Its rank allocates it, data passes through pinned staging
//   memory by a Transfer command, and it is lost with its worker.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>

#include "core/storage.hpp"
#include "master/cluster/device_assignment.hpp"
#include "master/memory/memory_use.hpp"
#include "master/memory/scratch_buffer.hpp"
#include "shmem/topology.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

// The master owns what the ranks keep (schedules, GPU buffers, pinned pages) only by number. A rank
// makes the thing when a command first names its id. When the last copy of the ResourceId goes, on
// any thread, the next command tells the ranks to forget it.
using ResourceId = std::shared_ptr<const std::uint64_t>;

// A buffer on one rank's device, with shared ownership. For a rank on another host it has only a
// size.
struct DeviceBuffer {
  BufferHandle handle;
  std::shared_ptr<const void> owner;  // The arena's Block or the GPU buffer's ResourceId.

  explicit operator bool() const { return handle.id != 0; }
  std::size_t size() const { return handle.bytes.size; }
};

// Copies between the master's memory and buffers, collected so that they take one round trip.
// Runtime::transfer completes them.
struct TransferBatch {
  struct Download {
    std::byte* to;
    Bytes staged;
  };
  std::vector<command::Transfer> by_rank;  // Empty if the master makes the copies itself.
  std::vector<Download> downloads{};       // The master copies these once the ranks are done.
};

// This class is itself the CPU's kind. GpuMemory (gpu_memory.cpp) overrides it.
class DeviceMemory {
 public:
  struct Traits {
    // The ranks' devices work from a queue while the ranks wait, and have collectives of their own.
    bool asynchronous;
    bool survives_workers;  // A buffer keeps its contents when its rank's process dies.
    bool shared_by_team;    // Every rank of the team can read and write every buffer.
  };
  // A new buffer, and the place to put its contents before the batch is completed.
  struct Upload {
    DeviceBuffer buffer;
    std::byte* contents = nullptr;
  };

  DeviceMemory(Topology topology, Traits kind)
      : traits(kind), topology_(topology), workspaces_(topology.team_size()) {}
  DeviceMemory(const DeviceMemory&) = delete;
  virtual ~DeviceMemory() = default;

  const Traits traits;
  MemoryUse workspace_use;  // What the latest call needed of all this host's workspaces.

  ResourceId issue_id();
  DeviceBuffer allocate(int rank, std::size_t bytes);
  // Returns at least `bytes` for a call's intermediate values. All functions share this workspace.
  BufferHandle workspace(int rank, std::size_t bytes);
  std::uint64_t workspaces_made() const { return workspaces_made_; }
  void free_workspaces() { std::ranges::fill(workspaces_, DeviceBuffer()); }
  virtual void call_failed() {}

  // Returns shared memory that lasts until `end_operation`. `users` are the ranks, if any, whose
  // devices copy to or from it.
  std::byte* stage(std::size_t bytes, std::optional<Group> users = {});
  // The same for a batch. On GPUs its blocks are kept however large, since the next call will want
  // them, and to page-lock them again would take longer than the call.
  std::byte* stage_batch(std::size_t bytes, Group users);
  std::byte* stage_copy(const void* data, std::size_t bytes, std::optional<Group> users = {});
  // Has `users` page-lock a part of the block, if their devices need that.
  virtual void pin(const Block& /*block*/, Bytes /*part*/, Group /*users*/) {}

  // These take only ranks of this host. `readers` are all the ranks that will get the contents.
  virtual TransferBatch begin_transfers() const { return {}; }
  virtual Upload upload(TransferBatch& /*batch*/, int /*rank*/, std::size_t bytes,
                        Group /*readers*/) {
    const DeviceBuffer buffer = allocate_here(bytes);
    return {buffer, buffer.handle.bytes.data};
  }
  // Returns a buffer on another rank with the same contents as `first`. On the CPU equal
  // copies can be one block, until Transaction::claim parts them.
  virtual DeviceBuffer replicate(TransferBatch& /*batch*/, const Upload& first, int /*rank*/) {
    return first.buffer;
  }
  virtual void download(TransferBatch& /*batch*/, int /*rank*/, BufferHandle from, std::byte* to) {
    copy_bytes(to, from.bytes.data, from.bytes.size);
  }

  // Whether a rank's device can read an input that lies outside the arena.
  virtual bool reads_private_memory(int rank) const { return rank == 0; }
  // Prepares for `rank` to read `bytes` of rows from an array in the arena. `whole_array` says that
  // the ranks together read all of it, in order.
  virtual void prepare_rows(command::Source& /*source*/, const Array& /*array*/, int /*rank*/,
                            std::size_t /*bytes*/, bool /*whole_array*/) {}

  // Adds what a rank needs to open its device.
  virtual void complete(command::Open& /*open*/, int /*local_rank*/) const {}

  // Tells this host's ranks, in their next commands, what to forget and what to pin.
  virtual void annotate(std::span<Command> commands);
  virtual void acknowledge() { announced_.clear(); }  // They have all read that.
  virtual void end_operation() noexcept;  // An operation is all that one TeamLock covers.

 protected:
  virtual DeviceBuffer allocate_here(std::size_t bytes);

  Topology topology_;
  std::vector<DeviceBuffer> workspaces_;  // By rank.

 private:
  using Ids = std::vector<std::uint64_t>;
  struct Released {
    Ids ids;  // tables_mutex() guards these.
    // Set as an id is added, and loaded by `annotate`, so that most commands take no lock.
    std::atomic<bool> any = false;
  };
  std::uint64_t issued_ = 0;
  std::uint64_t workspaces_made_ = 0;
  // The ids may outlive this object, so they share the list.
  std::shared_ptr<Released> released_ = std::make_shared<Released>();
  Ids announced_;  // Commands list these until it is certain that all ranks have read them.
  struct Pool {
    std::vector<ScratchBuffer> blocks;
    std::size_t used = 0;  // By the current operation.
  };
  std::byte* stage_in(Pool& pool, std::size_t bytes, std::optional<Group> users);
  Pool staging_, batch_staging_;
};

std::unique_ptr<DeviceMemory> open_device_memory(const DeviceAssignment& assignment,
                                                 Topology topology);

}  // namespace tutti::detail
