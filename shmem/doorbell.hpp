// Waiting for another process: spin briefly, then sleep on a futex.
#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "core/shape.hpp"

namespace tutti::detail {

using Clock = std::chrono::steady_clock;

// How long a waiter stays awake. A sleeper takes some 20 microseconds to wake, a spinner 0.2.
struct Patience {
  Clock::duration spin;   // without giving up the core
  Clock::duration yield;  // then offering it to others

  // Spinning would only delay the awaited process if that needs this very core.
  static Patience for_team(int workers, int cores) {
    using std::chrono::microseconds;
    return workers <= cores ? Patience{microseconds(20), microseconds(1000)}
                            : Patience{microseconds(0), microseconds(50)};
  }
};

// Lives in shared memory and has one waiter, who names a condition; whoever makes it true rings.
// Both sides must use sequentially consistent atomics for that condition: then either the ringer
// sees the sleeper, or the sleeper sees the condition.
class alignas(alignment) Doorbell {
 public:
  void ring() {
    std::uint32_t expected = sleeping;
    if (state_.load() == sleeping && state_.compare_exchange_strong(expected, rung)) wake();
  }
  bool asleep() const { return state_.load() == sleeping; }
  bool unanswered() const { return state_.load() == rung; }  // For long only if it is stopped.

  // For use after a ringer died, perhaps between clearing the flag and waking the sleeper.
  void ring_regardless() {
    state_.store(awake);
    wake();
  }

  // True as soon as `ready()` is; false if patience runs out first.
  template <class Ready>
  static bool spin(Patience patience, Ready&& ready) {
    if (ready()) return true;
    for (const auto start = Clock::now(); true;) {
      const auto waited = Clock::now() - start;
      if (waited >= patience.spin + patience.yield) return false;
      if (waited >= patience.spin) sched_yield();
      for (int turn = waited < patience.spin ? 16 : 1; turn > 0; --turn) {
        if (ready()) return true;
        relax();
      }
    }
  }

  // Sleeps until a ring, a signal or `limit`, unless `ready()` already. Returns `ready()`.
  template <class Ready>
  bool sleep(Ready&& ready, std::optional<Clock::duration> limit = std::nullopt) {
    state_.store(sleeping);
    if (!ready()) wait_while_asleep(limit);
    state_.store(awake);
    return ready();
  }

 private:
  enum : std::uint32_t { awake, sleeping, rung };

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  void wake();
  void wait_while_asleep(std::optional<Clock::duration> limit);

  std::atomic<std::uint32_t> state_ = awake;
};

}  // namespace tutti::detail
