// A watchdog for MPI_Init, which blocks until every host has called it and has no timeout.
#pragma once

#include <chrono>
#include <future>
#include <optional>
#include <thread>

namespace tutti::detail {

// How long a host waits for the others.
struct WaitLimits {
  std::optional<std::chrono::milliseconds> timeout;  // After this long it ends the job.
  std::optional<std::chrono::milliseconds> warning;  // After this long it prints a warning.
};

// While this lives, a thread enforces the limits. Nothing can interrupt MPI_Init, so at the timeout
// the thread ends the process, and the launcher then ends the others.
class InitWatchdog {
 public:
  explicit InitWatchdog(const WaitLimits& limits);
  InitWatchdog(const InitWatchdog&) = delete;
  ~InitWatchdog() { started_.set_value(); }

 private:
  std::promise<void> started_;
  std::jthread thread_;
};

}  // namespace tutti::detail
