#include "core/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <fstream>
#include <memory>
#include <string>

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
                   // The child's thread has a new id and cannot unlock, so it gets a new State.
                   [] { std::construct_at(&state()); });
    return new State;
  }();
  return *instance;
}

}  // namespace

int process_id() { return state().pid; }

char process_state(int pid) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), line);
  // The state follows the name, which is free text.
  const std::size_t at = line.rfind(')') + 2;
  return at < line.size() ? line[at] : '\0';
}

std::recursive_mutex& tables_mutex() { return state().mutex; }

}  // namespace tutti::detail
