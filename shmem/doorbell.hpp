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
    if (asleep_.load() != 0 && asleep_.exchange(0) != 0) wake();
  }

  // For use after a ringer died, perhaps between clearing the flag and waking the sleeper.
  void ring_regardless() {
    asleep_.store(0);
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
    asleep_.store(1);
    if (!ready()) wait_while_asleep(limit);
    asleep_.store(0);
    return ready();
  }

 private:
  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  void wake();
  void wait_while_asleep(std::optional<Clock::duration> limit);

  std::atomic<std::uint32_t> asleep_ = 0;
};

}  // namespace tutti::detail
