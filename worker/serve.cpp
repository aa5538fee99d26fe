#include "worker/serve.hpp"

#include <execinfo.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "core/archive.hpp"
#include "worker/rank.hpp"

namespace tutti::detail {
namespace {

RankState* own_seat = nullptr;

// Leaves only addresses. The master is the same image, and turns them into names at its leisure.
void note_crash(int signal) {
  own_seat->frame_count.store(backtrace(own_seat->frames.data(), std::ssize(own_seat->frames)));
  raise(signal);  // The handler is reset by now, so this ends the process when it returns.
}

void catch_crashes(RankState& rank_state) {
  own_seat = &rank_state;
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

// The program's own exit handlers, and the files that it had open at the fork, belong to the
// master.
void leave_at_once(int status, void* /*unused*/) {
  flush_output();
  _exit(status);
}

}  // namespace

void serve(ControlBlock& control, int rank) {
  on_exit(leave_at_once, nullptr);  // The last to be registered runs first.
  control[rank].lifeline.hold();
  mark_worker_process();
  catch_crashes(control[rank]);
  {
    Mailbox mailbox(control, rank);
    Rank self(mailbox);
    Command command;
    do {
      Reader(mailbox.receive())(command);
      self.carry_out(command);
    } while (!std::holds_alternative<command::Stop>(command.action));
  }
  _exit(0);
}

}  // namespace tutti::detail
