// Runs the prompt in this process, one script at a time.
#pragma once

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

class Prompt {
 public:
  explicit Prompt(int workers = 3) : team(team_of(workers)) {}

  // Returns all that the script prints, errors included. The script is named "s".
  std::string run(const std::string& script, ReplOptions options = {});
  // The same for a script that must succeed, without the last newline.
  std::string say(const std::string& script);
  // The script must fail, with these words.
  void refuses(const std::string& script, const std::string& words);

  Team team;
  Scratch folder;
  ReplResult result;
};

}  // namespace tutti::test

#define CHECK_SAYS(script, words) \
  CHECK(doctest::String(say(script).c_str()) == doctest::Contains(words))
