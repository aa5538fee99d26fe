// Collectives over a group of ranks. Ranks make their matching calls in one global order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/reduce_op.hpp"
#include "core/shape.hpp"
#include "shmem/topology.hpp"

namespace tutti::detail {

// Folds `count` elements across the ranks, by the rules of core/reduce_op.hpp. Every receiver gets
// the same bits. Sums and products come only in i32, i64, f32 and f64. `count` may be zero.
struct Reducing {
  const void* send;
  void* receive;  // May be `send`. Null on a rank that does not want the result.
  std::int64_t count;
  DType dtype;
  ReduceOp reduce_op;
  bool average = false;  // Divides a sum of floats by the number of ranks.
  // The only elements of the result that this rank will read; the others may be left as they are.
  // All ranks name a part or none does, and the parts tile the item.
  std::optional<Share> part{};
  bool gradient = false;  // It may be compressed between hosts.

  bool may_be_compressed() const {
    return gradient && dtype == DType::f32 && reduce_op == ReduceOp::sum;
  }
};

// Joins the ranks' bytes in rank order. Any rank may give none, so this also broadcasts.
struct Gathering {
  const void* send;                    // May be this rank's own place in `receive`.
  void* receive;                       // Null on a rank that does not want the result.
  std::span<const std::size_t> bytes;  // By position in the group; the same list on all.
};

struct Sending {
  int to;
  const void* data;
  std::size_t bytes;
};

struct Receiving {
  int from;
  void* data;
  std::size_t bytes;
};

// Buffers are in the memory of the rank's device, and the work is queued on its collective stream.
// Only if the team is on one host may a `receive` that has elements be null.
// A call throws Aborted if the command fails, or a rank is lost, while it waits.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Every rank calls this at the start of a command in which only some may go on to transfer.
  virtual void connect() {}

  // Only the group's members call these. Disjoint groups run at the same time.
  virtual void reduce(std::span<const Reducing> items, Group group = {}) = 0;
  virtual void gather(std::span<const Gathering> items, Group group = {}) = 0;
  // As `reduce`, but a host device may use the buffers again only after `join`, which all members
  // call at the same point. So the network can work while the ranks compute.
  virtual void start_reduce(std::span<const Reducing> items, Group group = {}) {
    reduce(items, group);
  }
  virtual void join() {}
  // Involves only the peers that it names, this rank perhaps among them. The messages from one rank
  // to another match in order and in size; empty ones do not count. All progress together.
  virtual void transfer(std::span<const Sending> sends, std::span<const Receiving> receives) = 0;

  // Called now and then while the rank waits for its device. Throws Error if the transport failed.
  virtual void poll() {}
  // Called on every surviving rank after a command failed: drops whatever is still queued, so that
  // the device's streams drain. The next collective works again.
  virtual void abandon() noexcept {}
};

}  // namespace tutti::detail
