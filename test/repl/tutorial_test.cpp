// The sessions in docs/debugging.md, typed into the programs that they are about.
#include "test/repl/terminal.hpp"

namespace tutti::test {
namespace {

// Every line of a `console` block under this heading is typed or printed.
void replay(const std::string& heading, const std::string& program) {
  constexpr std::string_view prompt = "(tutti) ";
  std::string typed;
  std::string printed;
  std::istringstream page(contents_of(TUTORIAL));
  bool in_section = false;
  bool in_block = false;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("## ")) in_section = line == heading;
    if (line.starts_with("```")) {
      in_block = line == "```console";
    } else if (in_section && in_block) {
      line.starts_with(prompt) ? typed += line.substr(prompt.size()) + '\n'
                               : printed += line + '\n';
    }
  }
  REQUIRE(!typed.empty());
  const Scratch home;
  home.write("typed", typed);
  Terminal user(home, "CUDA_VISIBLE_DEVICES= " + program + " <typed");
  CHECK(user.status() == 0);
  CHECK(user.screen == printed);
}

}  // namespace

TEST_CASE("the tutorial finds both bugs") { replay("## Tutorial: two bugs", TWO_BUGS); }

TEST_CASE("the example of the language runs") { replay("## The language", "$0 repl --workers 2"); }

}  // namespace tutti::test
