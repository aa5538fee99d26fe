// Shell completion. The scripts for bash and zsh ask the command what may come next, and it answers
// from the flags' own help, so the answers cannot go stale.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

namespace tutti::app {

struct FlagHelp {
  std::string name;  // "--opt", or without dashes for a positional argument.
  std::string kind;  // The kind of its value, such as FILE; empty if it takes none.
  std::string help;  // For a NAME, it ends with the names: "The optimizer: sgd, adam".
};

// The flags of each command. Those under "" may come before any command.
using FlagsByCommand = std::map<std::string, std::vector<FlagHelp>>;

// Answers `tutti __complete WORD...`, where the last word is the one being typed. The first line is
// "files" or "folders" if the shell should add those, or else "words". Each later line is a
// candidate.
std::string complete(const FlagsByCommand& commands, std::span<const char* const> words);

}  // namespace tutti::app
