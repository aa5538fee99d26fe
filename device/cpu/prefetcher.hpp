// Software prefetching for the convolutions. They call it between small matmuls, so that the next
// block of data arrives in L2 while the processor is busy with arithmetic.
#pragma once

#include <cstdint>

namespace tutti::detail::cpu {

// Prefetches a few cache lines at each call. Asking for all at once would stall the processor.
class Prefetcher {
 public:
  Prefetcher() = default;
  // Covers `runs` runs of `length` floats, which start `stride` apart, in `calls` equal steps.
  Prefetcher(const float* first, std::int64_t length, std::int64_t runs, std::int64_t stride,
             std::int64_t calls)
      : run_(first),
        length_(length),
        runs_(runs),
        stride_(stride),
        lines_per_call_((length / line + 1) * runs / calls + 1) {}

  void prefetch_next() {
    for (std::int64_t left = lines_per_call_; left > 0 && runs_ > 0;) {
      for (; left > 0 && at_ < length_; --left, at_ += line) __builtin_prefetch(run_ + at_, 0, 2);
      if (at_ < length_) return;
      at_ = 0;
      run_ += stride_;
      --runs_;
    }
  }

 private:
  static constexpr std::int64_t line = 16;  // The floats in a cache line.

  const float* run_ = nullptr;
  std::int64_t at_ = 0, length_ = 0, runs_ = 0, stride_ = 0, lines_per_call_ = 0;
};

}  // namespace tutti::detail::cpu
