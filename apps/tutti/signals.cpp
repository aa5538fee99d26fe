#include "signals.hpp"

#include <cstdlib>

namespace tutti::app {
namespace {

const CancelToken the_step_token;
// The handlers below set these three. The training loop reads them through StopRequests::received,
// BreakRequests::received and take_save_request.
std::atomic<int> stop_signal = 0;
std::atomic<bool> break_requested = false;
std::atomic<bool> save_requested = false;

void request_stop(int signal) {
  // Schedulers may repeat SIGTERM; only a person repeats Ctrl-C.
  if (signal == SIGINT) std::signal(SIGINT, SIG_DFL);
  stop_signal.store(signal);
  the_step_token.cancel();
}

void request_break(int /*signal*/) {
  break_requested.store(true);
  the_step_token.cancel();
}

std::vector<int> stop_signals() {
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler == SIG_IGN) return {SIGINT, SIGTERM, SIGXCPU};  // As under nohup.
  return {SIGINT, SIGTERM, SIGXCPU, SIGHUP};
}

}  // namespace

const CancelToken& step_token() { return the_step_token; }

void rearm_step_token() {
  the_step_token.reset();
  if (stop_signal.load() != 0) the_step_token.cancel();
}

Handlers::Handlers(const std::vector<int>& signals, void (*handler)(int), int flags) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = flags;
  for (const int signal : signals)
    sigaction(signal, &action, &earlier_.emplace_back(signal, action).second);
}

Handlers::~Handlers() {
  for (const auto& [signal, action] : earlier_) sigaction(signal, &action, nullptr);
}

// There is no SA_RESTART, so that the signal ends a blocked write. A launcher that is ending the
// job may have stopped reading our output.
StopRequests::StopRequests() : Handlers(stop_signals(), request_stop, 0) {}

int StopRequests::received() { return stop_signal.load(); }

BreakRequests::BreakRequests()
    : Handlers({SIGINT}, request_break, static_cast<int>(SA_RESTART | SA_RESETHAND)) {
  break_requested.store(false);
  rearm_step_token();
}

bool BreakRequests::received() { return break_requested.load(); }

void accept_save_requests() {
  for (const int signal : {SIGUSR1, SIGUSR2})
    std::signal(signal, [](int /*signal*/) { save_requested.store(true); });
}

bool take_save_request() { return save_requested.exchange(false); }

void end_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  std::_Exit(128 + signal);
}

}  // namespace tutti::app
