// Shell completion: the real script, in bash.
#include <set>

#include "test/apps/command.hpp"

namespace tutti::test {
namespace {

using Words = std::set<std::string>;

struct Completing : Command {
  // What Tab offers after these words, which are split as bash splits them.
  Words offers(const std::string& before, const std::string& typed) const {
    folder.write(".tab", "source '" COMPLETION_SCRIPT "'; COMP_WORDS=(tutti " + before + " '" +
                             typed + "'); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _tutti \"$1\" '" +
                             typed + R"('; printf '%s\n' "${COMPREPLY[@]}")");
    const Outcome outcome = run("", {}, "exec bash .tab \"$0\";");
    REQUIRE(outcome.status == 0);
    Words words;
    std::istringstream lines(outcome.out);
    for (std::string line; std::getline(lines, line);) {
      if (!line.empty()) words.insert(line);
    }
    return words;
  }

  Words flags_in_help(const std::string& command) const {
    Words flags{"--help"};
    std::istringstream lines(run(command + " --help").out);
    for (std::string line; std::getline(lines, line);) {
      const std::size_t at = line.find_first_not_of(' ');  // Newer CLI11 indents further.
      if (at <= 10 && line.substr(at).starts_with("--"))
        flags.insert(line.substr(at, line.find(' ', at) - at));
    }
    return flags;
  }
};

}  // namespace

TEST_CASE_FIXTURE(Completing, "completion offers every command, and the flags in its help") {
  CHECK(offers("", "tr") == Words{"train"});
  CHECK(offers("", "--") == Words{"--help", "--version"});
  for (const std::string& command : offers("", ""))
    CHECK(offers(command, "--") == flags_in_help(command));
  CHECK(offers("train --validate", "--lo") == Words{"--log", "--log-interval"});
  CHECK(offers("nonsense", "").empty());
}

TEST_CASE_FIXTURE(Completing, "completion offers the values that a flag takes") {
  folder.write("data sets/file", "");
  CHECK(offers("train --sync", "") == Words{"average", "global", "local"});
  CHECK(offers("train --opt =", "ada") == Words{"adadelta", "adagrad", "adam", "adamax", "adamw"});
  CHECK(offers("train --model", "vgg") == Words{"vgg16", "vgg19"});
  CHECK(offers("train --dataset", "fa") == Words{"fashion-mnist"});
  CHECK(offers("train --dataset", "data.") == Words{"data.npz"});
  CHECK(offers("train --init", "da") == Words{"data sets", "data.npz"});
  CHECK(offers("train --data-dir", "da") == Words{"data sets"});
  CHECK(offers("repl", "data.") == Words{"data.npz"});
  CHECK(offers("train --steps", "").empty());
}

}  // namespace tutti::test
