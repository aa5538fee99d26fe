#include "core/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <memory>

namespace tutti::detail {
namespace {

struct State {
  int pid = getpid();
  std::recursive_mutex mutex;
};

State& state() {
  // Never destroyed: the destructors of a program's static objects may still need it.
  static State* const instance = [] {
    pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); },
                   // The child's thread has a new id, so it may not unlock: start afresh.
                   [] { std::construct_at(&state()); });
    return new State;
  }();
  return *instance;
}

}  // namespace

int process_id() { return state().pid; }

std::recursive_mutex& tables_mutex() { return state().mutex; }

}  // namespace tutti::detail
