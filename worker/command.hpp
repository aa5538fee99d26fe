// The commands that the master sends to the ranks, and that Rank carries out. The master serialises
// one Command for each rank and posts it through the mailbox. Every address in a command is in the
// arena, except that rank 0, which is the master, may also be given the master's private memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "compile/partition/shared_plan.hpp"
#include "device/device.hpp"
#include "device/gpus.hpp"
#include "ir/distribution.hpp"
#include "tutti/team.hpp"
#include "worker/observation.hpp"
#include "worker/run/journal.hpp"

namespace tutti::detail {

struct Bytes {
  std::byte* data = nullptr;
  std::size_t size = 0;
};

// Names one rank's memory for a workspace, or for one value of a variable. The master owns it. For
// a CPU the memory lies in the arena. A GPU's rank allocates it on first seeing the id, and frees
// it when the id is in Command::forget.
struct BufferHandle {
  std::uint64_t id = 0;
  Bytes bytes;  // This is CPU memory. For a buffer on a GPU only the size is set.
};

namespace command {

// Opens the device unless it is open already, and leaves the rank ready for collectives.
struct Open {
  DeviceKind device{};
  int gpu = 0;
  bool use_nccl = false;
  bool deterministic = false;
  bool allow_tf32 = false;
  Bytes staging;              // A GPU's collectives go through this block if they do not use NCCL.
  NvidiaLibraries libraries;  // Every rank loads the same ones as its host's master.
  static auto fields(auto& s) {
    return std::tie(s.device, s.gpu, s.use_nccl, s.deterministic, s.allow_tf32, s.staging,
                    s.libraries);
  }
};

// A serialised Schedule, and then the handles of its constants. A rank reads the bytes only if it
// does not know the id.
using ScheduleRef = BufferHandle;

// Reads schedules ahead of the calls that will run them.
struct Load {
  std::vector<ScheduleRef> schedules;
  static auto fields(auto& s) { return std::tie(s.schedules); }
};

// An input or a variable, as one rank reads it in one call.
struct Source {
  BufferHandle handle;                    // An input has no id, and lies in CPU memory.
  std::size_t offset = 0;                 // The bytes before this rank's first row.
  const std::int64_t* indices = nullptr;  // If set, it picks the rows, counting from `offset`.
  std::byte* staging = nullptr;  // Page-locked room for an input's rows on their way to a GPU.
  // It is set if each micro-batch or call takes different rows of a variable. A GPU then copies
  // them to a fixed address, because its CUDA graphs hold addresses.
  bool moves = false;
  bool in_parts = false;  // Its rows are those of Call::parts, and the fields above are not set.

  // Whether it is copied to the workspace, rather than read in place.
  bool needs_copy(bool cpu_device) const {
    return indices != nullptr || in_parts || (!cpu_device && (handle.id == 0 || moves));
  }
  static auto fields(auto& s) {
    return std::tie(s.handle, s.offset, s.indices, s.staging, s.moves, s.in_parts);
  }
};

// In the shared plan, one rank's rows of a sliced variable. A host's rows are its ranks', in order.
struct SourcePart {
  int source = 0;
  Source rows;
  std::int64_t count = 0;
  static auto fields(auto& s) { return std::tie(s.source, s.rows, s.count); }
};

// All that a Plan depends on, and so all that decides the size of its workspace.
struct PlanKey {
  Extents extents;
  std::vector<bool> copied;  // By source: see Source::needs_copy.
  Sharing sharing;
  bool operator<(const PlanKey& other) const {
    return std::tie(extents, copied, sharing) <
           std::tie(other.extents, other.copied, other.sharing);
  }
};

// Rows of an input, which a GPU copies for the next call while it computes this one.
struct Prefetch {
  Source source;
  std::int64_t rows = 0;
  std::size_t row_bytes = 0;
  BufferHandle to;
  static auto fields(auto& s) { return std::tie(s.source, s.rows, s.row_bytes, s.to); }
};

// Runs one rank's part of a function. In the shared plan each host is one replica, and all its
// ranks get the same command.
struct Call {
  // Makes `key` the key of this call's plan, without allocating if it has the capacity.
  void fill(PlanKey& key, bool cpu_device) const {
    key.extents = extents;
    key.sharing = sharing;
    key.copied.clear();
    for (const Source& source : sources) key.copied.push_back(source.needs_copy(cpu_device));
  }

  ScheduleRef schedule;
  std::uint64_t random_key = 0;
  std::int64_t slices = 1;
  int stages = 1;                  // See Mesh.
  std::vector<std::int64_t> rows;  // By replica. A solo call has only the master's.
  Extents extents;                 // Here `rows` is that of this rank's largest micro-batch.
  std::vector<Source> sources;
  std::vector<BufferHandle> updates;
  std::vector<std::byte*> results;
  BufferHandle workspace;
  Sharing sharing;
  int host = 0;
  std::vector<SourcePart> parts;
  std::vector<Prefetch> prefetches;
  // Set for the second command of a call that updates in place (worker/run/commit.hpp).
  Journal* journals = nullptr;  // By local rank.
  int dead_rank = 0;            // If set, the master is to finish the commit of this local rank.
  static auto fields(auto& s) {
    return std::tie(s.schedule, s.random_key, s.slices, s.stages, s.rows, s.extents, s.sources,
                    s.updates, s.results, s.workspace, s.sharing, s.host, s.parts, s.prefetches,
                    s.journals, s.dead_rank);
  }
};

// Copies buffers to CPU memory (`reads`), and CPU memory to buffers (`writes`).
struct Transfer {
  struct Item {
    BufferHandle handle;
    std::byte* cpu = nullptr;
  };
  std::vector<Item> reads{}, writes{};
  std::vector<BufferHandle> allocations{};  // These are only to be made.
  static auto fields(auto& s) { return std::tie(s.reads, s.writes, s.allocations); }
};

// Reduces or gathers variables over all ranks. `to` has no id on a rank that does not receive.
struct Collective {
  struct Item {
    BufferHandle from, to;
    DType dtype{};
    std::vector<std::size_t> bytes;  // For a gather: how much each rank gives.
    static auto fields(auto& s) { return std::tie(s.from, s.to, s.dtype, s.bytes); }
  };
  std::vector<Item> items;
  Reduce op{};
  static auto fields(auto& s) { return std::tie(s.items, s.op); }
};

// Sends ranges of buffers from rank to rank. The ranges between two ranks are matched in order.
struct SendRecv {
  struct Range {
    BufferHandle handle;
    std::size_t offset = 0;
    std::size_t bytes = 0;
    std::int64_t peer = 0;
  };
  // Copies rows within the rank's device, as to pack those that it sends.
  struct Copy {
    BufferHandle from, to;
    std::size_t row_bytes = 0;
    std::vector<RowRun> runs{};
    std::size_t from_offset = 0;  // The bytes before row 0.
    std::size_t to_offset = 0;
    static auto fields(auto& s) {
      return std::tie(s.from, s.to, s.row_bytes, s.runs, s.from_offset, s.to_offset);
    }
  };
  std::vector<Range> sends, receives;
  std::vector<Copy> before{}, after{};  // These are made in order, before and after the messages.
  static auto fields(auto& s) { return std::tie(s.sends, s.receives, s.before, s.after); }
};

// Runs a user's task. The rank keeps the serialised TaskReply until the master sends a Fetch.
struct RunTask {
  struct Variable {
    std::string name;
    DType dtype{};
    std::vector<std::int64_t> declared;  // The declared shape, with -1 for a named axis.
    Shape shape;
    BufferHandle handle;  // It has no id if the value was lost, or if another rank owns it.
    int owner = 0;        // The rank that owns the value.
    static auto fields(auto& s) {
      return std::tie(s.name, s.dtype, s.declared, s.shape, s.handle, s.owner);
    }
  };
  int task = 0;
  Bytes argument;
  std::vector<Variable> variables;
  static auto fields(auto& s) { return std::tie(s.task, s.argument, s.variables); }
};

// Copies out the last task's reply. The master has learnt its size by now, and has made room.
struct Fetch {
  std::byte* to = nullptr;
};

// Fills CPU memory with a first value. The ranks of a host each draw a part.
struct Draw {
  Distribution from;
  Bytes value;
  static auto fields(auto& s) { return std::tie(s.from, s.value); }
};

// Ends a worker process.
struct Stop {};

}  // namespace command

// What a task returned on one rank, and the variables that it set there.
struct TaskReply {
  std::string result;
  // These three have an entry for each variable that was set.
  std::vector<std::size_t> variables{};  // Indices into RunTask::variables.
  std::vector<Shape> shapes{};
  std::vector<Array> values{};  // The master takes these out before it tells the other hosts.

  static auto fields(auto& s) { return std::tie(s.result, s.variables, s.shapes, s.values); }
};

struct Command {
  // Before the action, the rank page-locks these parts of the arena, until their ids are forgotten.
  std::vector<BufferHandle> pin;
  // Before that, it frees these schedules, buffers and pins, which no later command names.
  std::vector<std::uint64_t> forget;
  TraceOptions trace_options;
  std::variant<command::Stop, command::Open, command::Load, command::Call, command::Transfer,
               command::Collective, command::SendRecv, command::RunTask, command::Fetch,
               command::Draw>
      action;
  static auto fields(auto& s) { return std::tie(s.pin, s.forget, s.trace_options, s.action); }

  // Makes the action a T. If it is one already, it is left as it is, so its vectors are reused.
  template <class T>
  T& as() {
    return std::holds_alternative<T>(action) ? std::get<T>(action) : action.emplace<T>();
  }
};

}  // namespace tutti::detail
