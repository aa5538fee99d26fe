// How far a rank on the CPU has got with overwriting variables, so that if it dies, the master can
// finish its work. A rank's share of a commit is a list of blocks, which it takes in order:
//
//   compute the block's new values into `data`     progress is 2 n
//   progress = 2 n + 1
//   copy `data` over the variables
//   progress = 2 n + 2
//
// Invariant: at an even count no element of the current block has changed, so it can be computed
// again. At an odd count `data` is whole, so it can be copied again. A process stops between two
// instructions, with all its earlier stores made, so only the compiler must be kept from reordering
// them. The master reads a journal only once its rank is proved dead.
#pragma once

#include <array>
#include <atomic>

#include "core/shape.hpp"

namespace tutti::detail {

struct Journal {
  void advance_to(std::int64_t count) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    progress.store(count, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  static constexpr std::size_t bytes = 24 << 10;  // With the block itself, it stays in the cache.

  alignas(alignment) std::atomic<std::int64_t> progress;  // The master zeroes it for each commit.
  alignas(alignment) std::array<std::byte, bytes> data;
};

}  // namespace tutti::detail
