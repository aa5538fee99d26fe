// The interface through which a rank runs collectives, whatever carries the data. It has four
// implementations:
//   shared_memory.cpp      CPU ranks of one host, which work in place in the arena
//   hierarchical.cpp       CPU ranks of several hosts
//   nccl/communicator.cpp  GPUs, by NCCL
//   staged.cpp             any device, by copies to and from CPU memory
// shared_memory.hpp opens the first two, and gpu.hpp the others.
// As in NCCL and MPI, all ranks must make their matching calls in one global order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/message.hpp"
#include "core/reduce_op.hpp"
#include "core/shape.hpp"
#include "shmem/topology.hpp"

namespace tutti::detail {

// One buffer of an all-reduce: `count` elements, which may be none, are reduced across the ranks by
// the rules of core/reduce_op.hpp. Every receiver gets the same bits. Sums and products are only
// for i32, i64, f32 and f64.
struct ReduceItem {
  const void* send;
  void* receive;  // May be `send`. Null on a rank that does not want the result.
  std::int64_t count;
  DType dtype;
  ReduceOp reduce_op;
  bool average = false;  // Divides a sum of floats by the number of ranks.
  // If set, the all-reduce may be a reduce-scatter: this rank will read only this shard of the
  // result, and the other elements may be left as they are. Either all ranks name a shard or none
  // does, and the shards tile the buffer.
  std::optional<Share> shard{};
  bool gradient = false;  // If so, it may be compressed between hosts.

  bool may_be_compressed() const {
    return gradient && dtype == DType::f32 && reduce_op == ReduceOp::sum;
  }
};

// One buffer of an all-gather, which concatenates the ranks' bytes in rank order. The sizes may
// differ, and may be zero, so {n, 0, 0} is a broadcast from the first rank.
struct GatherItem {
  const void* send;                    // May point at this rank's own bytes within `receive`.
  void* receive;                       // Null on a rank that does not want the result.
  std::span<const std::size_t> bytes;  // What each member sends; the same list on all ranks.
};

// One end of a point-to-point message.
template <class Data>
struct PeerMessage {
  int peer;  // The team rank at the other end.
  Data* data;
  std::size_t bytes;

  PeerMessage chunk(std::size_t first, std::size_t length) const {
    using Byte = std::conditional_t<std::is_const_v<Data>, const std::byte, std::byte>;
    return {peer, static_cast<Byte*>(data) + first, length};
  }
};
using SendItem = PeerMessage<const void>;
using ReceiveItem = PeerMessage<void>;

// All buffers are in the memory of the rank's device, and the work is queued on its collective
// stream. If the team spans hosts, only an item without elements may have a null `receive`. A call
// throws Aborted if the command fails, or a rank is lost, while it waits.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Sets up point-to-point messages, which takes the whole team. So every rank calls it at the
  // start of a command in which only some may go on to call `transfer`.
  virtual void connect() {}

  // Only the group's members call these. Disjoint groups may run at the same time.
  virtual void reduce(std::span<const ReduceItem> items, Group group = {}) = 0;
  virtual void gather(std::span<const GatherItem> items, Group group = {}) = 0;
  // An asynchronous `reduce`, which lets the network work while the ranks compute. A CPU rank may
  // use the buffers again only after `join`, which all members call at the same point.
  virtual void start_reduce(std::span<const ReduceItem> items, Group group = {}) {
    reduce(items, group);
  }
  // The same, but it may use the background stream, and other collectives may then overtake it.
  virtual void reduce_in_background(std::span<const ReduceItem> items, Group group) {
    start_reduce(items, group);
  }
  virtual void join() {}
  // Sends and receives point-to-point messages, which all progress together, as in an NCCL group.
  // It involves only the peers that it names, which may include this rank. The messages from one
  // rank to another must match in order and in size. Empty messages are ignored.
  virtual void transfer(std::span<const SendItem> sends, std::span<const ReceiveItem> receives) = 0;

  // A communicator of which each host is one member, so that groups mean nothing to it. Only a
  // host's first rank may use it, and only CPU ranks on several hosts have one.
  virtual Communicator& among_hosts() { broken_invariant(); }

  // The rank calls this now and then while it waits for its device. Throws Error if the transport
  // has failed.
  virtual void poll() {}
  // Every surviving rank calls this after a command has failed. It drops the collectives that are
  // still queued, so that the device's streams can drain. The next collective works again.
  virtual void abandon() noexcept {}
};

}  // namespace tutti::detail
