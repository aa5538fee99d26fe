// Debugging tools: an interactive prompt on a live team, and a check of the machine.
// docs/debugging.md describes both.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tutti/team.hpp"

#pragma GCC visibility push(default)
namespace tutti {

struct ReplOptions {
  std::map<std::string, Array> arrays{};  // the prompt knows them by these names
  std::filesystem::path script{};         // read in place of standard input
  bool can_step = false;                  // the caller honours ReplResult::steps
  bool can_quit = false;  // the caller honours ReplResult::quit, say to save its work first
  // Cancelling this token, say on SIGTERM, ends the current line and makes `repl` return. Ctrl-C
  // cancels it too, but the prompt then resets it and goes on.
  std::optional<CancelToken> cancel{};
  std::vector<std::filesystem::path> inputs{};  // files that `save` may not replace
};

struct ReplResult {
  std::int64_t steps = 0;    // after `step N`: call again when that many are done
  bool input_ended = false;  // there is no more input, so do not call again
  int failed_lines = 0;      // counts lines of a script or a pipe, not typos at a terminal
  bool quit = false;         // after `quit`, with ReplOptions::can_quit: end the program
};

// Opens a prompt on the team. Returns at `continue`, `step` or the end of the input; `quit` ends
// the program. What was defined at the prompt is still there the next time.
ReplResult repl(Team& team, const ReplOptions& options = {});

// Describes the machine, and tests a team of two on it. Returns false if it found a problem.
bool doctor(std::ostream& out);

}  // namespace tutti
#pragma GCC visibility pop
