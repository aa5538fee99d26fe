#include "master/termination.hpp"

#include <poll.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <new>

#include "core/message.hpp"
#include "shmem/doorbell.hpp"

namespace tutti::detail {
namespace {

// When the supervisor last got the signal. Its workers share the page.
std::atomic<Clock::time_point>* witnessed = nullptr;
static_assert(std::atomic<Clock::time_point>::is_always_lock_free);

void note_termination(int /*signal*/) { witnessed->store(Clock::now()); }

// The processes of a job get the signal in any order, and a busy one may be slow to take it.
void end_unless_witnessed(int signal) {
  const int error = errno;
  const Clock::time_point since = Clock::now() - std::chrono::seconds(1);
  for (int naps = 0; naps < 30 && witnessed->load() < since; ++naps) poll(nullptr, 0, 10);
  errno = error;
  if (witnessed->load() >= since) return;
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace

void witness_termination() {
  void* page =
      mmap(nullptr, sizeof *witnessed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) fail("mmap: ", system_message(errno));
  witnessed = new (page) std::atomic(Clock::time_point::min());
  std::signal(SIGTERM, note_termination);
}

void outlive_termination_of_job() { std::signal(SIGTERM, end_unless_witnessed); }

}  // namespace tutti::detail
