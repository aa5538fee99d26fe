// Makes Ctrl-C at the prompt cancel the current line, where it would otherwise end the program.
#pragma once

#include <csignal>

#include "tutti/cancel.hpp"

namespace tutti::detail::prompt {

// While an Interrupts lives, SIGINT only cancels its token. Making a second one throws Error.
class Interrupts {
 public:
  explicit Interrupts(const CancelToken& token);
  Interrupts(const Interrupts&) = delete;
  ~Interrupts();

  // Returns whether Ctrl-C has come since the last call, and if so resets the token.
  bool take() const;

 private:
  const CancelToken& token_;
  struct sigaction old_{};
};

}  // namespace tutti::detail::prompt
