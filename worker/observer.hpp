// Watches one rank's command, step by step, if the master asks for that.
#pragma once

#include <map>
#include <optional>

#include "shmem/mailbox.hpp"
#include "worker/nan_hunt.hpp"

namespace tutti::detail {

// It lives for one command, and delivers its log as it goes, even if the command has failed.
class Observer {
 public:
  // Until the first step, if there is any, the time goes to `effort` and the rank's activity.
  Observer(const Watching& orders, Mailbox& mailbox, Effort effort);
  Observer(const Observer&) = delete;
  ~Observer();

  // If not, steps may stay queued on a GPU.
  bool needs_results() const { return orders_.times || hunt_; }
  void before(const StepView& view);
  void after(const StepView& view);

 private:
  void open_event(int label, std::int64_t micro_batch);
  void close_event();
  void note_wait(Clock::time_point begin);
  void deliver();

  Watching orders_;
  Mailbox& mailbox_;
  Log log_;
  std::optional<Log::Event> open_;
  std::map<int, int> labels_;  // By step.
  std::optional<NanHunt> hunt_;
};

}  // namespace tutti::detail
