// Ctrl-C at the prompt.
#pragma once

#include <csignal>

#include "tutti/cancel.hpp"

namespace tutti::detail::prompt {

// While it lives, SIGINT only cancels the token. One may live at a time.
class Interrupts {
 public:
  explicit Interrupts(const CancelToken& token);
  Interrupts(const Interrupts&) = delete;
  ~Interrupts();

  // Whether Ctrl-C has come since this was last asked. If so, the token is reset.
  bool take() const;

 private:
  const CancelToken& token_;
  struct sigaction old_{};
};

}  // namespace tutti::detail::prompt
