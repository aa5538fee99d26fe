#include "test/repl/prompt.hpp"

#include <iostream>

namespace tutti::test {

std::string Prompt::run(const std::string& script, ReplOptions options) {
  options.script = folder.write("s", script);
  std::ostringstream printed;
  auto* const out = std::cout.rdbuf(printed.rdbuf());
  auto* const err = std::cerr.rdbuf(printed.rdbuf());
  const std::string error = error_of([&] { result = repl(team, options); });
  std::cout.rdbuf(out);
  std::cerr.rdbuf(err);
  REQUIRE(error == "");
  return printed.str();
}

std::string Prompt::say(const std::string& script) {
  const std::string printed = run(script);
  CHECK_MESSAGE(result.failed_lines == 0, script, "\n", printed);
  return printed.substr(0, printed.size() - 1);
}

void Prompt::refuses(const std::string& script, const std::string& words) {
  const std::string printed = run(script);
  INFO(script.substr(0, 200), "\n", printed);
  CHECK(result.failed_lines == 1);
  CHECK(printed.find(words) != std::string::npos);
}

}  // namespace tutti::test
