// How one process waits for another: it spins briefly, then yields, then sleeps on a futex. Each
// rank, and the proxy thread, has one Doorbell for all of its waits.
#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/shape.hpp"

namespace tutti::detail {

using Clock = std::chrono::steady_clock;

// Returns a time as the ranks' logs and the timeline record it.
inline std::int64_t nanoseconds_at(Clock::time_point time = Clock::now()) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

// How long a waiter stays awake before it sleeps. A sleeping waiter takes some 20 microseconds to
// respond, and a spinning one 0.2.
struct SpinPolicy {
  Clock::duration spin;   // First it keeps the core for this long.
  Clock::duration yield;  // Then it offers the core to other processes for this long.
  int ranks_per_core = 1;

  // With more workers than cores there is no spinning, since the awaited process may need this
  // core.
  static SpinPolicy for_team(int workers, int cores) {
    using std::chrono::microseconds;
    return workers <= cores
               ? SpinPolicy{microseconds(20), microseconds(1000)}
               : SpinPolicy{microseconds(0), microseconds(50), (workers + cores - 1) / cores};
  }
};

// The part of a wait that comes before sleeping. Each waiter has one.
class Spinner {
 public:
  // Returns true as soon as `ready()` does, or false once the policy's time is up.
  template <class Ready>
  bool spin(SpinPolicy policy, Ready&& ready) {
    if (ready()) return true;
    int yields_due = policy.ranks_per_core > 1 ? least_crowded_yields : 0;
    for (auto start = Clock::now(), now = start; true; --yields_due) {
      const bool yields = now - start >= policy.spin;
      const bool is_over = now - start >= policy.spin + policy.yield && yields_due <= 0;
      if (yields && (is_over || now < contended_until_)) return false;
      if (yields) sched_yield();
      for (int turn = yields ? 0 : 16; turn > 0; --turn) {
        if (ready()) return true;
        relax();
      }
      const auto before = std::exchange(now, Clock::now());
      if (yields && now - before > lost_slice * policy.ranks_per_core)
        contended_until_ = now + contention_memory;
      if (ready()) return true;
    }
  }

 private:
  // To yield to a busy process gives it a whole time slice, whereas a sleeper that is woken runs at
  // once. So after a yield that took this long, the waiter sleeps instead, for a while.
  static constexpr auto lost_slice = std::chrono::microseconds(500);
  static constexpr auto contention_memory = std::chrono::milliseconds(100);
  // Where ranks share a core, one yield lets all the others run, and a barrier is then mostly
  // released. That is far cheaper than to wake each of them.
  static constexpr int least_crowded_yields = 8;

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  Clock::time_point contended_until_;
};

// A futex in shared memory, with one waiter and any number of ringers. The waiter names a
// condition, and whoever makes that true rings afterwards:
//   waiter: state = sleeping; if (!condition) futex_wait(while state == sleeping); state = awake
//   ringer: condition = true; if (state goes from sleeping to rung) futex_wake()
//
// Invariant: both sides use sequentially consistent atomics for the condition. Then either the
// ringer sees `sleeping` or the waiter sees the condition, and no wake-up is lost. Ringing a waiter
// that is awake costs one load and no system call.
//
// A ringer that dies before futex_wake() leaves the waiter asleep, and if the state is `rung` by
// then, other ringers pass it by. So whoever reports a death calls force_ring(). A waiter that dies
// harms nobody, since ringers never wait.
class alignas(alignment) Doorbell {
 public:
  void ring() {
    std::uint32_t expected = sleeping;
    if (state_.load() == sleeping && state_.compare_exchange_strong(expected, rung)) wake();
  }
  bool asleep() const { return state_.load() == sleeping; }
  // Whether the waiter has been rung but has not run since. That lasts only if it is stopped.
  bool wake_pending() const { return state_.load() == rung; }

  // Wakes the waiter whatever the state is.
  void force_ring() {
    state_.store(awake);
    wake();
  }

  // Sleeps until a ring, a signal or the end of `limit`, unless `ready()` holds already. Returns
  // `ready()`, which may still be false.
  template <class Ready>
  bool sleep(Ready&& ready, std::optional<Clock::duration> limit = std::nullopt) {
    state_.store(sleeping);
    if (!ready()) wait_while_asleep(limit);
    state_.store(awake);
    return ready();
  }

 private:
  enum : std::uint32_t { awake, sleeping, rung };

  void wake();
  void wait_while_asleep(std::optional<Clock::duration> limit);

  std::atomic<std::uint32_t> state_ = awake;
};

}  // namespace tutti::detail
