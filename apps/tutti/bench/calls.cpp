// The cost of a call that has next to nothing to do, beside that of a bare futex round trip.
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <memory>
#include <thread>

#include "bench/sections.hpp"
#include "bench/timing.hpp"
#include "text.hpp"
#include "tutti/ops.hpp"

namespace tutti::app::bench {
namespace {

// The futex word says whose turn it is. Each side gives the turn away in `pass`, whose exchange and
// wake pair with the load and wait in the other side's `await_change`. `finished` is final.
enum Turn : std::uint32_t { with_caller, with_echo, finished };

// Sleeps until the turn is no longer `known`, and returns what it has become.
Turn await_change(std::atomic<Turn>& turn, Turn known) {
  while (turn.load() == known) syscall(SYS_futex, &turn, FUTEX_WAIT, known, nullptr);
  return turn.load();
}

void pass(std::atomic<Turn>& turn, Turn from, Turn to) {
  turn.compare_exchange_strong(from, to);
  syscall(SYS_futex, &turn, FUTEX_WAKE, 1);
}

// Pins this thread to one of its cores, by its position among them.
void pin(int position) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) < 2) return;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && position-- != 0) CPU_CLR(core, &cores);
  }
  sched_setaffinity(0, sizeof cores, &cores);
}

[[noreturn]] void echo(std::atomic<Turn>& turn, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  pin(1);
  while (await_change(turn, with_caller) != finished) pass(turn, with_echo, with_caller);
  _exit(0);
}

// Returns the median time, in seconds, to wake another process and be woken by it. Neither side
// spins, and each has its own core if there are two.
double futex_round_trip(double seconds) {
  void* page =
      mmap(nullptr, sizeof(Turn), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) fail("cannot map a page for the futex: ", std::strerror(errno));
  const std::shared_ptr<void> mapping(page, [](void* start) { munmap(start, sizeof(Turn)); });
  auto& turn = *new (page) std::atomic(with_caller);
  const pid_t parent = getpid();
  const pid_t child = ::fork();
  if (child < 0) fail("cannot start a process for the futex: ", std::strerror(errno));
  if (child == 0) echo(turn, parent);

  double median = 0;
  bool answered = true;
  std::thread caller([&] {
    pin(0);
    median = time_repeats({seconds}, [&] {
               pass(turn, with_caller, with_echo);
               answered = await_change(turn, with_echo) == with_caller;
             }).median;
    pass(turn, with_caller, finished);
  });
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  turn.store(finished);  // This frees the caller if the child was killed.
  pass(turn, finished, finished);
  caller.join();
  if (!answered) fail("the process that answers the futex was killed");
  return median;
}

}  // namespace

Table measure_calls(const Bench& bench) {
  Team& team = bench.team;
  const Budget budget{bench.settings.seconds, &team};
  const Expr x = input<float>("x", {rows});
  const Function empty = team.function({});
  const Function total = team.function({.inputs = {x}, .outputs = {sum(x)}});
  const Array few = team.data(ones<float>({4 * std::int64_t{team.size()}}));

  const double futex = futex_round_trip(budget.seconds);
  Table table{
      "The median. The sum is of 4 floats a worker, from team.data. A CPU team wakes all its "
      "workers for so small a call only if --workers names their number. For the futex, two "
      "processes on different cores wake each other in turn.",
      {{"call", "Call"}, {"microseconds", "Microseconds"}, {"of_futex", "Of the futex"}}};
  const auto add = [&](const char* name, double time) {
    table.rows.push_back({name, time * 1e6, time / futex});
  };
  add("empty", time_repeats(budget, [&] { empty(); }).median);
  add("sum", time_repeats(budget, [&] { total({few}); }).median);
  add("futex round trip", futex);
  return table;
}

}  // namespace tutti::app::bench
