// Ctrl-C and SIGTERM, for a run that wants to save itself first.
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

// Unwinds a run that has saved itself.
struct Interrupted {
  int signal;
};

// So that a shell or a scheduler sees the cause that it expects.
[[noreturn]] void end_by(int signal);

}  // namespace tutti::app
