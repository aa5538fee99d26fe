// A prompt on a live team.
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <iostream>
#include <sstream>

#include "master/callable.hpp"

namespace tutti {
namespace {

using namespace detail;

constexpr const char* help = R"(workers            the ranks and their process ids
vars               the team's variables, and the shape on each rank
funcs              the team's functions
print NAME[@RANK]  a variable's whole value, or one rank's
restart            replace lost workers
continue           return to the program
)";

std::vector<Shared> variables_of(Team& team) {
  const TeamState::Turn turn(*Access::state(team), false);
  return Access::state(team)->variables();
}

void print_variable(Team& team, const std::string& target) {
  const std::size_t at = target.rfind('@');
  const std::string name = target.substr(0, at);
  const std::vector<Shared> variables = variables_of(team);
  const auto found = std::ranges::find(variables, name, &Shared::name);
  if (found == variables.end()) fail("there is no variable named '", name, "'; `vars` lists them");
  if (at == std::string::npos) return void(std::cout << team.get(*found) << '\n');
  int rank = 0;
  const char* end = target.data() + target.size();
  const auto parsed = std::from_chars(target.data() + at + 1, end, rank);
  if (parsed.ec != std::errc() || parsed.ptr != end)
    fail("a rank must follow the @, as in ", name, "@0");
  std::cout << team.get(*found, rank) << '\n';
}

void print_functions(Team& team) {
  const TeamState::Turn turn(*Access::state(team), false);
  for (const auto& weak : Access::state(team)->functions) {
    if (const auto function = weak.lock()) std::cout << function->describe() << '\n';
  }
}

void obey(Team& team, const std::string& word, const std::string& argument) {
  if (word == "workers") {
    for (int rank = 0; const int pid : team.pids())
      std::cout << "rank " << rank++ << "  pid " << pid << '\n';
  } else if (word == "vars") {
    for (const Shared& variable : variables_of(team)) {
      std::cout << cat(variable.name(), "  ", Type{variable.dtype(), variable.dims()}, "  ",
                       team.shapes(variable), '\n');
    }
  } else if (word == "funcs") {
    print_functions(team);
  } else if (word == "print") {
    print_variable(team, argument);
  } else if (word == "restart") {
    team.restart();
  } else if (word == "help") {
    std::cout << help;
  } else if (!word.empty()) {
    fail("there is no command '", word, "'; `help` lists them");
  }
}

}  // namespace

void repl(Team& team) {
  std::ignore = team.pids();  // Refuses a team that cannot be used from here.
  const char* prompt = isatty(STDIN_FILENO) != 0 ? "(tutti) " : "";
  for (std::string line; std::cout << prompt << std::flush, std::getline(std::cin, line);) {
    std::string word;
    std::string argument;
    std::istringstream(line) >> word >> argument;
    if (word == "continue") return;
    try {
      obey(team, word, argument);
    } catch (const Error& error) {
      std::cout << "error: " << error.what() << '\n';
    }
  }
}

}  // namespace tutti
