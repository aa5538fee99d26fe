#include "hosts/init_watchdog.hpp"

#include <unistd.h>

#include <cstdio>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

void watch_start(const std::future<void>& started, WaitLimits limits) {
  // Time is counted in ticks, because the clock runs on while the job is stopped by Ctrl-Z.
  constexpr std::chrono::milliseconds tick(100);
  const auto say = [](const char* what, std::chrono::milliseconds waited, const char* advice) {
    std::fputs(cat("tutti: ", what, ' ', std::chrono::duration<double>(waited).count(),
                   " s for the other hosts to start MPI; ", advice, '\n')
                   .c_str(),
               stderr);
  };
  for (auto waited = tick; started.wait_for(tick) == std::future_status::timeout; waited += tick) {
    if (limits.timeout && waited >= *limits.timeout) {
      say("ending the job: this host waited", *limits.timeout,
          "every launched process must reach tutti::fork, or each needs TUTTI_ALONE=1");
      _exit(1);
    }
    if (!limits.warning || waited < *limits.warning) continue;
    say("warning: this host has waited", *limits.warning,
        "ForkOptions::timeout makes this an error");
    limits.warning.reset();
  }
}

}  // namespace

InitWatchdog::InitWatchdog(const WaitLimits& limits)
    : thread_(watch_start, started_.get_future(), limits) {}

}  // namespace tutti::detail
