// The signals that make a run save itself, stop, or open a prompt. The handlers only note a
// request, and the training loop acts on it between steps.
#pragma once

#include <csignal>
#include <vector>

#include "tutti/cancel.hpp"

namespace tutti::app {

// The token that the training step runs under. StopRequests and BreakRequests cancel it, since a
// launcher may follow SIGTERM with SIGKILL sooner than a step would end.
const CancelToken& step_token();
void rearm_step_token();  // Resets it, unless a stop has been asked for.

// Installs a handler for some signals, and puts back the earlier ones when it is destroyed.
class Handlers {
 public:
  Handlers(const std::vector<int>& signals, void (*handler)(int), int flags);
  Handlers(const Handlers&) = delete;
  ~Handlers();

 private:
  std::vector<std::pair<int, struct sigaction>> earlier_;
};

// While it lives, Ctrl-C, SIGTERM, a hangup and the limit on CPU time are only noted. A second
// Ctrl-C ends the program at once.
struct StopRequests : Handlers {
  StopRequests();
  static int received();  // Returns the signal that came, or 0.
};

// While it lives, the first Ctrl-C is only noted, and goes to no other handler.
struct BreakRequests : Handlers {
  BreakRequests();
  static bool received();
};

// From now on SIGUSR1 and SIGUSR2, by which schedulers warn of a time limit, are only noted.
void accept_save_requests();
bool take_save_request();  // Returns whether one has come since the last call.

// A run throws this once it has saved itself after a signal, and main then calls end_by.
struct Interrupted {
  int signal;
};

// Ends the process by this signal, so that a shell or a scheduler sees the cause that it expects.
[[noreturn]] void end_by(int signal);

}  // namespace tutti::app
