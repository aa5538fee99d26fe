// The main loop of a worker process, and what the process does if it crashes or exits.

#include <execinfo.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "core/archive.hpp"
#include "worker/rank.hpp"
#include "worker/user_code.hpp"

namespace tutti::detail {
namespace {

RankState* crash_report = nullptr;

// A signal handler may do little, so this only saves the stack's addresses. The master runs the
// same program image, and turns them into names later. It loads `frame_count` before `frames`.
void note_crash(int signal) {
  crash_report->frame_count.store(
      backtrace(crash_report->frames.data(), std::ssize(crash_report->frames)));
  raise(signal);  // The handler is reset by now, so this ends the process when it returns.
}

void catch_crashes(RankState& rank_state) {
  crash_report = &rank_state;
  void* frame = nullptr;
  backtrace(&frame, 1);  // The first call loads a library, which a handler must not do.
  static std::array<std::byte, 1 << 16> spare_stack;  // The crash may be a stack overflow.
  const stack_t stack{spare_stack.data(), 0, spare_stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = note_crash;
  action.sa_flags = static_cast<int>(SA_ONSTACK | SA_RESETHAND);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT})
    sigaction(signal, &action, nullptr);
}

// This runs if user code calls exit() in a worker. It skips the program's own exit handlers, since
// those, and the files that the program had open at the fork, belong to the master.
void leave_at_once(int status, void* /*unused*/) {
  flush_output();
  _exit(status);
}

}  // namespace

void serve(ControlBlock& control, int local_rank) {
  on_exit(leave_at_once, nullptr);  // The last handler to be registered runs first.
  control[local_rank].liveness.hold();
  mark_worker_process();
  catch_crashes(control[local_rank]);
  Mailbox mailbox(control, local_rank);
  Rank rank(mailbox);
  Command command;
  do {
    Reader(mailbox.receive())(command);
    rank.execute(command);
  } while (!std::holds_alternative<command::Stop>(command.action));
}

}  // namespace tutti::detail
