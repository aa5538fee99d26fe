// Ctrl-C and SIGTERM, for a run that wants to save itself first, or to stop at a prompt.
#pragma once

namespace tutti::app {

// While it lives, these signals are only noted. A second Ctrl-C ends the program at once.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  ~DeferredSignals();

  static int received();  // 0 for none
};

// While it lives, the first Ctrl-C is only noted, and goes to no other handler.
class BreakRequests {
 public:
  BreakRequests();
  BreakRequests(const BreakRequests&) = delete;
  ~BreakRequests();

  static bool received();

 private:
  void (*earlier_)(int);
};

// Unwinds a run that has saved itself.
struct Interrupted {
  int signal;
};

// So that a shell or a scheduler sees the cause that it expects.
[[noreturn]] void end_by(int signal);

}  // namespace tutti::app
