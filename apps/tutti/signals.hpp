// The signals that a run answers: by saving itself, by stopping, or by opening a prompt.
#pragma once

#include <csignal>
#include <vector>

#include "tutti/cancel.hpp"

namespace tutti::app {

// For the training step. StopRequests and BreakRequests cancel it, since a launcher may follow
// SIGTERM with SIGKILL sooner than a step would end.
const CancelToken& step_token();
void rearm_step_token();  // Resets it, unless a stop has been asked for.

// Gives signals a handler while it lives.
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
  static int received();  // The signal, or 0.
};

// While it lives, the first Ctrl-C is only noted, and goes to no other handler.
struct BreakRequests : Handlers {
  BreakRequests();
  static bool received();
};

// From now on SIGUSR1 and SIGUSR2, by which schedulers warn of a time limit, are only noted.
void accept_save_requests();
bool take_save_request();

// Unwinds a run that has saved itself.
struct Interrupted {
  int signal;
};

// So that a shell or a scheduler sees the cause that it expects.
[[noreturn]] void end_by(int signal);

}  // namespace tutti::app
