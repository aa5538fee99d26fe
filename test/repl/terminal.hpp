// A program on a real pseudo-terminal, and someone who types at it.
#pragma once

#include <sys/types.h>

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

namespace tutti::test {

class Terminal {
 public:
  // A shell runs `command` in `home`, with $0 set to the `tutti` command.
  Terminal(const Scratch& home, const std::string& command);
  Terminal(const Terminal&) = delete;
  ~Terminal();

  void type(const std::string& keys) const;
  // Waits for these words, and returns what came before them.
  std::string expect(const std::string& words);
  // Types at the next prompt, once that reads keys one by one.
  void enter(const std::string& keys);
  // Waits for the end. Returns the exit status, or minus the signal.
  int status();

  std::string screen;  // What `expect` has not used up, without carriage returns.

 private:
  bool read_more();

  int terminal_ = -1;
  pid_t child_ = -1;
};

}  // namespace tutti::test
