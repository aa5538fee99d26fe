// Lets one long op, such as a huge matmul, end early when its call has been cancelled or has failed
// on another rank. The prompt interrupts its own long work in the same way.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace tutti::detail {

// While it lives, each interruption point on this thread calls `check`, which may throw.
class Interruptible {
 public:
  explicit Interruptible(std::function<void()> check);
  Interruptible(const Interruptible&) = delete;
  ~Interruptible();

 private:
  std::function<void()> check_;
  const std::function<void()>* outer_;
};

// A kernel calls this in its outer loop. It takes a few nanoseconds. If it throws, the kernel's
// outputs are discarded.
void interruption_point();

// Covers `count` elements with calls of `body(first, length)`, each a few milliseconds of work, and
// puts an interruption point between them.
template <class Body>
void in_interruptible_runs(std::int64_t count, const Body& body) {
  constexpr std::int64_t run = 1 << 22;
  for (std::int64_t first = 0; first < count; first += run) {
    if (first > 0) interruption_point();
    body(first, std::min(run, count - first));
  }
}

}  // namespace tutti::detail
