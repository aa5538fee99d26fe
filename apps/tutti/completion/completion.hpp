// Shell completion. The scripts for bash and zsh ask the command what may come next, and it answers
// from the flags' own help, so the answers cannot go stale. This is all in a header, for flags.cpp
// alone, so that CLI11 is compiled only once.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>

#include "text.hpp"

namespace tutti::app::completion {

struct Candidates {
  std::string paths = "words";  // Or "files" or "folders", if the shell should add those.
  std::vector<std::string> words;
};

// The help of a flag that takes a NAME ends with the names: "The optimizer: sgd, adam".
inline Candidates values_of(const CLI::Option& flag) {
  const std::string kind = flag.get_type_name();
  if (kind.starts_with("FILE")) return {"files", {}};
  if (kind == "FOLDER") return {"folders", {}};
  Candidates values;
  if (kind != "NAME") return values;
  const std::string& help = flag.get_description();
  const std::size_t colon = help.rfind(": ");
  std::istringstream names(colon == std::string::npos ? help : help.substr(colon + 2));
  for (std::string name; names >> name;) {
    if (name.ends_with(',')) name.pop_back();
    if (name.starts_with("FILE")) values.paths = "files";
    // Capitals mark a part to be filled in.
    if (detail::lower_case(name) == name) values.words.push_back(name);
  }
  return values;
}

inline Candidates flags_of(const CLI::App& command) {
  Candidates names;
  for (const CLI::Option* flag : command.get_options(&CLI::Option::nonpositional))
    names.words.push_back(flag->get_name());
  return names;
}

inline Candidates candidates_after(const CLI::App& app, std::vector<std::string> before,
                                   bool wants_flag) {
  if (before.empty()) {
    if (wants_flag) return flags_of(app);
    Candidates names{.words = map_to_vector(app.get_subcommands({}), &CLI::App::get_name)};
    std::ranges::sort(names.words);
    return names;
  }
  const auto named =
      app.get_subcommands([&](const CLI::App* each) { return each->get_name() == before[0]; });
  if (named.empty()) return {};
  if (before.back() == "=") before.pop_back();  // bash makes three words of --opt=sgd.
  for (const CLI::Option* flag : named[0]->get_options()) {
    if (flag->get_name() == before.back() && !flag->get_type_name().empty())
      return values_of(*flag);
  }
  const auto positional = named[0]->get_options(&CLI::Option::get_positional);
  return wants_flag || positional.empty() ? flags_of(*named[0]) : values_of(*positional[0]);
}

// Answers `tutti __complete WORD...`, where the last word is the one being typed. The first line is
// Candidates::paths, and each later line is a candidate.
inline std::string complete(const CLI::App& app, std::vector<std::string> words) {
  if (words.empty()) words.emplace_back();
  const std::string typed = words.back();
  words.pop_back();
  const Candidates candidates = candidates_after(app, words, typed.starts_with('-'));
  std::string answer = candidates.paths + '\n';
  for (const std::string& word : candidates.words) {
    if (word.starts_with(typed)) answer += word + '\n';
  }
  return answer;
}

}  // namespace tutti::app::completion
