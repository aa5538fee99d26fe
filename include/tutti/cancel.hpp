// Ending a call early, from another thread or from a signal handler. See docs/faults.md.
#pragma once

#include <atomic>
#include <memory>

#pragma GCC visibility push(default)
namespace tutti {

// Pass a token to calls as CallOptions::cancel. Copies share one state. All members but the
// constructor are safe in a signal handler.
class CancelToken {
 public:
  CancelToken() = default;
  CancelToken(const CancelToken&) = default;  // There is no move, which would leave no state.
  CancelToken& operator=(const CancelToken&) = default;

  // The calls that have this token, now or later, throw Cancelled and change no variable.
  void cancel() const noexcept { cancelled_->store(true); }
  bool cancelled() const noexcept { return cancelled_->load(); }
  void reset() const noexcept { cancelled_->store(false); }  // Lets later calls run again.

 private:
  std::shared_ptr<std::atomic<bool>> cancelled_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace tutti
#pragma GCC visibility pop
