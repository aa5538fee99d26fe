#include "completion/completion.hpp"

#include <algorithm>
#include <sstream>

namespace tutti::app {
namespace {

struct Candidates {
  std::string paths = "words";
  std::vector<std::string> words;
};

bool is_positional(const FlagHelp& flag) { return !flag.name.starts_with('-'); }

Candidates values_of(const FlagHelp& flag) {
  if (flag.kind.starts_with("FILE")) return {"files", {}};
  if (flag.kind == "FOLDER") return {"folders", {}};
  Candidates values;
  if (flag.kind != "NAME") return values;
  const std::size_t colon = flag.help.rfind(": ");
  std::istringstream names(colon == std::string::npos ? flag.help : flag.help.substr(colon + 2));
  for (std::string name; names >> name;) {
    if (name.ends_with(',')) name.pop_back();
    if (name.starts_with("FILE")) values.paths = "files";
    // Capitals mark a part to be filled in.
    if (std::ranges::none_of(name, [](char letter) { return letter >= 'A' && letter <= 'Z'; }))
      values.words.push_back(name);
  }
  return values;
}

Candidates flags_among(const std::vector<FlagHelp>& flags) {
  Candidates names;
  for (const FlagHelp& flag : flags) {
    if (!is_positional(flag)) names.words.push_back(flag.name);
  }
  return names;
}

Candidates candidates_after(const FlagsByCommand& commands, std::vector<std::string> before,
                            bool wants_flag) {
  if (before.empty()) {
    if (wants_flag) return flags_among(commands.at(""));
    Candidates names;
    for (const auto& [name, flags] : commands) {
      if (!name.empty()) names.words.push_back(name);
    }
    return names;
  }
  const auto command = commands.find(before.front());
  if (command == commands.end()) return {};
  const std::vector<FlagHelp>& flags = command->second;
  if (before.back() == "=") before.pop_back();  // bash makes three words of --opt=sgd.
  const auto last = std::ranges::find(flags, before.back(), &FlagHelp::name);
  if (last != flags.end() && !last->kind.empty()) return values_of(*last);
  const auto positional = std::ranges::find_if(flags, is_positional);
  return wants_flag || positional == flags.end() ? flags_among(flags) : values_of(*positional);
}

}  // namespace

std::string complete(const FlagsByCommand& commands, std::span<const char* const> words) {
  std::vector<std::string> before(words.begin(), words.end());
  std::string typed;
  if (!before.empty()) {
    typed = before.back();
    before.pop_back();
  }
  const Candidates candidates = candidates_after(commands, before, typed.starts_with('-'));
  std::string answer = candidates.paths + '\n';
  for (const std::string& word : candidates.words) {
    if (word.starts_with(typed)) answer += word + '\n';
  }
  return answer;
}

}  // namespace tutti::app
