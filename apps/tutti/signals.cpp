#include "signals.hpp"

#include <array>
#include <csignal>
#include <cstdlib>

namespace tutti::app {
namespace {

constexpr std::array deferred{SIGINT, SIGTERM};
volatile std::sig_atomic_t noted = 0;

void note(int signal) {
  // Schedulers may repeat SIGTERM; only a person repeats Ctrl-C.
  if (signal == SIGINT) std::signal(SIGINT, SIG_DFL);
  noted = signal;
}

volatile std::sig_atomic_t break_requested = 0;

void request_break(int /*signal*/) {
  std::signal(SIGINT, SIG_DFL);
  break_requested = 1;
}

}  // namespace

DeferredSignals::DeferredSignals() {
  for (const int signal : deferred) std::signal(signal, note);
}

DeferredSignals::~DeferredSignals() {
  for (const int signal : deferred) std::signal(signal, SIG_DFL);
}

int DeferredSignals::received() { return noted; }

BreakRequests::BreakRequests() {
  break_requested = 0;
  earlier_ = std::signal(SIGINT, request_break);
}

BreakRequests::~BreakRequests() { std::signal(SIGINT, earlier_); }

bool BreakRequests::received() { return break_requested != 0; }

void end_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  std::_Exit(128 + signal);
}

}  // namespace tutti::app
