#include "repl/interrupts.hpp"

#include "core/message.hpp"

namespace tutti::detail::prompt {
namespace {

std::atomic<std::atomic<bool>*> current_flag = nullptr;

void raise_flag(int /*signal*/) {
  if (std::atomic<bool>* flag = current_flag.load()) flag->store(true);
}

}  // namespace

Interrupts::Interrupts() : memory_(Arena::instance().allocate(sizeof(std::atomic<bool>))) {
  std::atomic<bool>* none = nullptr;
  if (!current_flag.compare_exchange_strong(none, new (memory_.get()) std::atomic<bool>(false)))
    fail("another thread already has a prompt on this terminal");
  struct sigaction action{};
  action.sa_handler = raise_flag;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &old_);
}

Interrupts::~Interrupts() {
  sigaction(SIGINT, &old_, nullptr);
  current_flag.store(nullptr);
}

}  // namespace tutti::detail::prompt
