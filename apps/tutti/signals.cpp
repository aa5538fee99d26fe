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

}  // namespace

DeferredSignals::DeferredSignals() {
  for (const int signal : deferred) std::signal(signal, note);
}

DeferredSignals::~DeferredSignals() {
  for (const int signal : deferred) std::signal(signal, SIG_DFL);
}

int DeferredSignals::received() { return noted; }

void end_by(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  std::_Exit(128 + signal);
}

}  // namespace tutti::app
