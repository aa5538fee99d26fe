// An Observer watches one command on one rank, if the master asks for that. The Executor calls it
// around each step. It records the times for profiles and traces, and drives the NanChecker.
#pragma once

#include <map>
#include <optional>

#include "shmem/mailbox.hpp"
#include "worker/trace/nan_checker.hpp"

namespace tutti::detail {

class Observer {
 public:
  // The time before the first step, which is all the time of a command without steps, is counted as
  // `category` and is named after the rank's current activity.
  Observer(const TraceOptions& orders, Mailbox& mailbox, TimeCategory category);
  Observer(const Observer&) = delete;
  // Writes the log where the master asked for it, even if the command has failed.
  ~Observer();

  void note_first_run() { log_.prepared = true; }
  void before(const StepView& view);
  void after(const StepView& view);  // The device must have finished the step.

 private:
  void open_event(int label, std::int64_t micro_batch);
  void close_event();
  void note_wait(Clock::time_point begin);
  void deliver();

  TraceOptions orders_;
  Mailbox& mailbox_;
  Log log_;
  std::int64_t busy_since_ = 0;     // On the thread's CPU clock.
  std::optional<Log::Event> open_;  // The event that has begun and not yet ended.
  std::map<int, int> labels_;       // It maps a step to its index in Log::labels.
  std::optional<NanChecker> nan_checker_;
};

}  // namespace tutti::detail
