// Ctrl-C at the prompt.
#pragma once

#include <atomic>
#include <csignal>

#include "shmem/arena.hpp"

namespace tutti::detail::prompt {

// While it lives, SIGINT only raises a flag that every rank can see. One may live at a time.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  ~Interrupts();

  std::atomic<bool>& flag() const { return *static_cast<std::atomic<bool>*>(memory_.get()); }

 private:
  Block memory_;
  struct sigaction old_{};
};

}  // namespace tutti::detail::prompt
