// Lets one long op, such as a huge matrix product, end early when its call has been cancelled or
// has failed on another rank.
#pragma once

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

// For a kernel's outer loop. It takes a few nanoseconds. If it throws, the outputs are discarded.
void interruption_point();

}  // namespace tutti::detail
