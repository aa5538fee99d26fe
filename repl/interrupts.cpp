#include "repl/interrupts.hpp"

#include "core/message.hpp"

namespace tutti::detail::prompt {
namespace {

// The handler reads `current_token`, which Interrupts sets before it installs the handler and
// clears after it has removed it. The handler sets `was_interrupted`, which `take` reads and
// clears.
std::atomic<const CancelToken*> current_token = nullptr;
std::atomic<bool> was_interrupted = false;

void note_interrupt(int /*signal*/) {
  was_interrupted.store(true);
  if (const CancelToken* token = current_token.load()) token->cancel();
}

}  // namespace

Interrupts::Interrupts(const CancelToken& token) : token_(token) {
  const CancelToken* none = nullptr;
  if (!current_token.compare_exchange_strong(none, &token))
    fail("another thread already has a prompt on this terminal");
  struct sigaction action{};
  action.sa_handler = note_interrupt;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &old_);
}

Interrupts::~Interrupts() {
  sigaction(SIGINT, &old_, nullptr);
  take();
  current_token.store(nullptr);
}

bool Interrupts::take() const {
  if (!was_interrupted.load()) return false;
  // The flag is cleared first. In the other order, a second Ctrl-C between the two would leave the
  // token cancelled with the flag clear, and the prompt would take that for a request to leave.
  was_interrupted.store(false);
  token_.reset();
  return true;
}

}  // namespace tutti::detail::prompt
