// What the master can tell a rank to do. Every address is in the arena, except that rank 0, which
// is the master, may also be given the master's own memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "compile/graph/dim.hpp"
#include "core/reduce_op.hpp"
#include "device/gpus.hpp"
#include "tutti/team.hpp"
#include "worker/observation.hpp"

namespace tutti::detail {

struct Bytes {
  std::byte* data = nullptr;
  std::size_t size = 0;
};

// One rank's memory for one value of a variable. The master owns it. On a host device it lies in
// the arena; any other device allocates it when it first sees the id, and frees it when told to
// forget.
struct BufferHandle {
  std::uint64_t id = 0;
  Bytes host;  // Only the size, if the device is not the host.
};

namespace command {

// Opens the device, if that is still to do, and leaves the rank ready for collectives.
struct Open {
  DeviceKind device{};
  int gpu = 0;
  bool use_nccl = false;
  bool deterministic = false;
  bool allow_tf32 = false;
  Bytes staging;
  NvidiaLibraries libraries;  // The master's, which every rank on its host uses.
  static auto fields(auto& s) {
    return std::tie(s.device, s.gpu, s.use_nccl, s.deterministic, s.allow_tf32, s.staging,
                    s.libraries);
  }
};

// A serialised Schedule. A rank reads the bytes only if it does not know the id.
struct ScheduleRef {
  std::uint64_t id = 0;
  Bytes bytes;
};

struct Load {
  std::vector<ScheduleRef> schedules;
  static auto fields(auto& s) { return std::tie(s.schedules); }
};

// An input or a variable, as one rank reads it in one call.
struct Source {
  BufferHandle handle;                    // An input has no id, and lies in host memory.
  std::size_t offset = 0;                 // Of this rank's first row.
  const std::int64_t* indices = nullptr;  // If set, this rank's rows, counted from `offset`.
  std::byte* staging = nullptr;  // Page-locked room for an input's rows on their way to a GPU.
  // Each micro-batch or call takes other rows of a variable. A GPU copies them to one place,
  // because its recordings hold addresses.
  bool moves = false;

  // Whether the rank's device does not read it where it lies.
  bool needs_copy(bool cpu_device) const {
    return indices != nullptr || (!cpu_device && (handle.id == 0 || moves));
  }
  static auto fields(auto& s) {
    return std::tie(s.handle, s.offset, s.indices, s.staging, s.moves);
  }
};

// All that a plan, and so its workspace, depends on.
struct PlanKey {
  Extents extents;
  std::vector<bool> copied;  // By source.
  bool operator<(const PlanKey& other) const {
    return std::tie(extents, copied) < std::tie(other.extents, other.copied);
  }
};

struct Call {
  // Keeps the key's capacity.
  void fill(PlanKey& key, bool cpu_device) const {
    key.extents = extents;
    key.copied.clear();
    for (const Source& source : sources) key.copied.push_back(source.needs_copy(cpu_device));
  }

  ScheduleRef schedule;
  std::uint64_t random_key = 0;
  std::int64_t slices = 1;
  int stages = 1;                  // See Mesh.
  std::vector<std::int64_t> rows;  // By replica; only the master's, in a solo call.
  Extents extents;                 // `rows` is that of this rank's largest micro-batch.
  std::vector<Source> sources;
  std::vector<BufferHandle> updates;
  std::vector<std::byte*> results;
  BufferHandle workspace;
  static auto fields(auto& s) {
    return std::tie(s.schedule, s.random_key, s.slices, s.stages, s.rows, s.extents, s.sources,
                    s.updates, s.results, s.workspace);
  }
};

// Copies between buffers and host memory.
struct Transfer {
  struct Item {
    BufferHandle handle;
    std::byte* host = nullptr;
  };
  std::vector<Item> reads, writes;
  static auto fields(auto& s) { return std::tie(s.reads, s.writes); }
};

// Collectives on variables. `to` has no id on a rank that does not receive.
struct Exchange {
  struct Item {
    BufferHandle from, to;
    DType dtype{};
    std::vector<std::size_t> bytes;  // By rank, to gather; else it reduces.
    static auto fields(auto& s) { return std::tie(s.from, s.to, s.dtype, s.bytes); }
  };
  std::vector<Item> items;
  Reduce op{};
  static auto fields(auto& s) { return std::tie(s.items, s.op); }
};

// Ranges of buffers, from rank to rank. Those between two ranks match in order.
struct Send {
  struct Range {
    BufferHandle handle;
    std::size_t offset = 0;
    std::size_t bytes = 0;
    std::int64_t peer = 0;
  };
  std::vector<Range> sends, receives;
  static auto fields(auto& s) { return std::tie(s.sends, s.receives); }
};

// The rank keeps a serialised TaskReply until Fetch.
struct RunTask {
  struct Variable {
    std::string name;
    DType dtype{};
    std::vector<std::int64_t> declared;  // -1 for a named axis.
    Shape shape;
    BufferHandle handle;  // No id if the value was lost, or another rank holds it.
    int holder = 0;
    static auto fields(auto& s) {
      return std::tie(s.name, s.dtype, s.declared, s.shape, s.handle, s.holder);
    }
  };
  int task = 0;
  Bytes argument;
  std::vector<Variable> variables;
  static auto fields(auto& s) { return std::tie(s.task, s.argument, s.variables); }
};

struct Fetch {
  std::byte* to = nullptr;
};

struct Stop {};

}  // namespace command

struct TaskReply {
  struct Change {
    std::size_t variable = 0;
    Array value;
    static auto fields(auto& s) { return std::tie(s.variable, s.value); }
  };
  std::string result;
  std::vector<Change> changes;
  static auto fields(auto& s) { return std::tie(s.result, s.changes); }
};

struct Command {
  // Parts of the arena to page-lock until their id is forgotten.
  std::vector<BufferHandle> pin;
  // Schedules, buffers and pinned pages that no later command names.
  std::vector<std::uint64_t> forget;
  Watching watching;
  std::variant<command::Stop, command::Open, command::Load, command::Call, command::Transfer,
               command::Exchange, command::Send, command::RunTask, command::Fetch>
      action;
  static auto fields(auto& s) { return std::tie(s.pin, s.forget, s.watching, s.action); }

  // The action as a T, keeping its buffers if it is one already.
  template <class T>
  T& as() {
    return std::holds_alternative<T>(action) ? std::get<T>(action) : action.emplace<T>();
  }
};

}  // namespace tutti::detail
