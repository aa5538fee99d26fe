#include "shmem/doorbell.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tutti::detail {

// std::atomic::wait would not do: it uses a private futex, which never wakes another process.

void Doorbell::wake() { syscall(SYS_futex, &state_, FUTEX_WAKE, 1, nullptr, nullptr, 0); }

void Doorbell::wait_while_asleep(std::optional<Clock::duration> limit) {
  const auto nanoseconds = std::chrono::nanoseconds(limit.value_or(Clock::duration())).count();
  const timespec time{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  syscall(SYS_futex, &state_, FUTEX_WAIT, sleeping, limit ? &time : nullptr, nullptr, 0);
}

}  // namespace tutti::detail
