// Collectives over a group of ranks. Ranks make their matching calls in one global order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/fold.hpp"

namespace tutti::detail {

// The ranks `first`, `first + stride` and so on. A size of 0 stands for the whole team.
struct Group {
  int first = 0;
  int stride = 1;
  int size = 0;

  Group within(int team) const { return size == 0 ? Group{0, 1, team} : *this; }
  int rank_at(int position) const { return first + position * stride; }
  int position_of(int rank) const { return (rank - first) / stride; }
  bool operator==(const Group&) const = default;
};

// Folds `count` elements across the ranks, by the rules of core/fold.hpp. Every receiver gets the
// same bits. Sums and products come only in i32, i64, f32 and f64. `count` may be zero.
struct Reducing {
  const void* send;
  void* receive;  // May be `send`. Null on a rank that does not want the result.
  std::int64_t count;
  DType dtype;
  Fold fold;
  bool average = false;  // Divides a sum of floats by the number of ranks.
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

// Buffers are in the memory of the rank's device, and the work is queued on its collective lane.
// A call throws Aborted if the command fails, or a rank is lost, while it waits.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Every rank calls this at the start of a command in which only some may go on to transfer.
  virtual void connect() {}

  // Only the group's members call these. Disjoint groups run at the same time.
  virtual void reduce(std::span<const Reducing> items, Group group = {}) = 0;
  virtual void gather(std::span<const Gathering> items, Group group = {}) = 0;
  // Involves only the peers that it names, this rank perhaps among them. The messages from one rank
  // to another match in order and in size; empty ones do not count. All progress together.
  virtual void transfer(std::span<const Sending> sends, std::span<const Receiving> receives) = 0;

  // Called now and then while the rank waits for its device. Throws Error if the transport failed.
  virtual void poll() {}
  // Called on every surviving rank after a command failed: drops whatever is still queued, so that
  // the device's lanes drain. The next collective works again.
  virtual void abandon() noexcept {}
};

}  // namespace tutti::detail
