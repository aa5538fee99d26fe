// How a subcommand declares its flags, and how main runs it. This wraps CLI11, which is slow to
// compile, so that only flags.cpp includes it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text.hpp"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace tutti::app {

// A declared flag. Each setter returns the flag, so that calls can be chained.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag required() const;
  Flag shows_default(const std::string& value) const;  // Only changes the help.
  Flag needs(Flag other) const;
  Flag excludes(Flag other) const;
  Flag then(const std::function<void(const std::string&)>& hook) const;  // Calls it with the value.

 private:
  CLI::Option* option_;
};

// Declares the flags of one subcommand. Each writes to a target, which must outlive the parsing. A
// name without dashes is a positional argument.
class Flags {
 public:
  explicit Flags(CLI::App& command) : command_(command) {}

  void group(const std::string& title);  // Starts a section of the help.

  // Declares a flag that takes a value, which the help calls `kind`. `read` throws Error to refuse
  // it.
  Flag value(const std::string& name, const std::string& kind, const std::string& help,
             const std::function<void(const std::string&)>& read);
  Flag trigger(const std::string& name, const std::string& help, const std::function<void()>& hook);
  Flag on(const std::string& name, bool& target, const std::string& help);
  Flag off(const std::string& name, bool& target, const std::string& help);
  Flag word(const std::string& name, std::string& target, const std::string& help);
  Flag path(const std::string& name, const std::string& kind,
            std::optional<std::filesystem::path>& target, const std::string& help);

  // Declares a flag that takes a decimal number. It is parsed here, because CLI11 reads 010 as 8,
  // lets NaN through, and saturates.
  template <class T, class Target>
  Flag number(const std::string& name, Target& target, T lowest, const std::string& help) {
    const auto read = [&target, lowest](const std::string& word) {
      constexpr T highest = std::numeric_limits<T>::max();
      const std::optional<T> parsed = parse_number<T>(word);
      if (!(parsed >= lowest && parsed <= highest)) {
        fail("'", word, "' is not ",
             std::is_integral_v<T> ? cat("a whole number from ", lowest, " to ", highest)
                                   : cat("a finite number of at least ", lowest));
      }
      const T number = *parsed;
      target = number;
    };
    return value(name, std::is_integral_v<T> ? "N" : "X", help, read);
  }

  // Declares a flag that takes one of a list of names. The first is the default.
  template <class T>
  Flag choice(const std::string& name, T& target,
              const std::vector<std::pair<std::string, T>>& choices, const std::string& help) {
    target = choices.front().second;
    const auto read = [&target, choices](const std::string& word) {
      const auto found = std::ranges::find(choices, word, &std::pair<std::string, T>::first);
      if (found == choices.end()) fail("'", word, "' is not one of ", names_in(choices));
      target = found->second;
    };
    return value(name, "NAME", help + ": " + names_in(choices), read)
        .shows_default(choices.front().first);
  }

 private:
  CLI::App& command_;
};

// An Action runs a command whose flags have been read, and returns the exit status.
using Action = std::function<int()>;

struct Subcommand {
  const char* name;
  const char* summary;
  Action (*declare)(Flags& flags);
};

// Runs the command that the arguments name, or prints the help, the version or what is wrong.
int dispatch(std::span<const Subcommand> commands, int argc, const char* const* argv);

}  // namespace tutti::app
