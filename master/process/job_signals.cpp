#include "master/process/job_signals.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <new>

#include "core/descriptor.hpp"
#include "core/message.hpp"
#include "shmem/doorbell.hpp"

namespace tutti::detail {
namespace {

// The supervisor shares this page with its workers. Its handler stores to `last`, and theirs load
// from it in `whole_job_got`.
struct Witnessed {
  std::array<std::atomic<Clock::time_point>, NSIG> last{};  // When the supervisor got each signal.
  std::array<char, 32> masters_status{};                    // The path in /proc.
};
static_assert(std::atomic<Clock::time_point>::is_always_lock_free);
Witnessed* witnessed = nullptr;

void handle_all(void (*handler)(int)) {
  for (const int signal : {SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO,
                           SIGPWR, SIGXCPU, SIGXFSZ})
    std::signal(signal, handler);
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) std::signal(signal, handler);
}

// The program may have set its handlers after the fork, so the kernel is asked. This runs in a
// handler, and may not allocate. See proc_pid_status(5).
bool program_outlives(int signal) {
  std::array<char, 8192> buffer{};
  const Descriptor file(open(witnessed->masters_status.data(), O_RDONLY | O_CLOEXEC));
  if (read(file.get(), buffer.data(), buffer.size() - 1) < 0) return false;
  const std::string_view status(buffer.data());
  const auto is_in = [&](std::string_view set) {
    std::uint64_t mask = 0;
    if (const std::size_t at = status.find(set); at != std::string_view::npos)
      std::from_chars(status.data() + at + set.size(), status.data() + status.size(), mask, 16);
    return (mask >> (signal - 1) & 1) != 0;
  };
  // A program that blocks a signal takes it by sigwait or signalfd.
  return is_in("\nSigIgn:\t") ||
         (signal != SIGTERM && (is_in("\nSigCgt:\t") || is_in("\nSigBlk:\t")));
}

// The processes of a job get the signal in any order, and a busy one may be slow to take it.
bool whole_job_got(int signal) {
  const Clock::time_point since = Clock::now() - std::chrono::seconds(1);
  const auto& last = witnessed->last[signal];
  for (int naps = 0; naps < 30 && last.load() < since; ++naps) poll(nullptr, 0, 10);
  return last.load() >= since;
}

void end_if_meant(int signal) {
  const int error = errno;
  if (!program_outlives(signal) && !whole_job_got(signal)) {
    std::signal(signal, SIG_DFL);
    raise(signal);
  }
  errno = error;
}

}  // namespace

void witness_job_signals(int master) {
  void* page =
      mmap(nullptr, sizeof(Witnessed), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) fail("mmap: ", system_message(errno));
  witnessed = new (page) Witnessed;
  auto& path = witnessed->masters_status;
  ("/proc/" + std::to_string(master) + "/status").copy(path.data(), path.size() - 1);
  handle_all([](int signal) { witnessed->last[signal].store(Clock::now()); });
}

void outlive_job_signals() { handle_all(end_if_meant); }

}  // namespace tutti::detail
