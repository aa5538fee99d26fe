// Collectives over a group of ranks. Every rank makes the same calls in the same order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/fold.hpp"

namespace tutti::detail {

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
  std::span<const std::size_t> bytes;  // By rank; the same list on all.
};

// Buffers are in the memory of the rank's device, and the work is queued on its collective lane.
// A call throws Aborted if the command fails, or a rank is lost, while it waits.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual void reduce(std::span<const Reducing> items) = 0;
  virtual void gather(std::span<const Gathering> items) = 0;

  // Called now and then while the rank waits for its device. Throws Error if the transport failed.
  virtual void poll() {}
  // Called on every surviving rank after a command failed: drops whatever is still queued, so that
  // the device's lanes drain. The next collective works again.
  virtual void abandon() noexcept {}
};

}  // namespace tutti::detail
