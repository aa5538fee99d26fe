#include "collectives/reduce_blocks.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace tutti::detail {
namespace {

// This works on 4 KiB at a time, so that the partial result stays in the first-level cache and each
// buffer crosses between the cores' caches only once.
template <ReduceOp op, class T>
void reduce_blocks_as(std::span<const void* const> terms, std::span<void* const> totals,
                      std::int64_t count, int divisor) {
  alignas(64) std::array<T, 4096 / sizeof(T)> block;
  for (std::int64_t begin = 0; begin < count; begin += std::ssize(block)) {
    const std::int64_t length = std::min(std::ssize(block), count - begin);
    const T* so_far = static_cast<const T*>(terms[0]) + begin;
    for (const void* term : terms.subspan(1)) {
      const T* next = static_cast<const T*>(term) + begin;
      for (std::int64_t i = 0; i < length; ++i) block[i] = reduce_pair<op>(so_far[i], next[i]);
      so_far = block.data();
    }
    if constexpr (op == ReduceOp::sum && std::is_floating_point_v<T>) {
      if (divisor != 1) {
        for (std::int64_t i = 0; i < length; ++i) block[i] = so_far[i] / static_cast<T>(divisor);
        so_far = block.data();
      }
    }
    for (void* total : totals)
      std::memmove(static_cast<T*>(total) + begin, so_far, length * sizeof(T));
  }
}

}  // namespace

void reduce_blocks(std::span<const void* const> terms, std::span<void* const> totals,
                   std::int64_t count, DType dtype, ReduceOp op, int divisor) {
  with_type(dtype, [&]<class T>(T) {
    with_reduce_op(op, [&](auto reduce_op) {
      reduce_blocks_as<reduce_op(), T>(terms, totals, count, divisor);
    });
  });
}

}  // namespace tutti::detail
