// Saving a run so that it can go on later, on any number of workers. docs/formats.md has the
// format.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tutti/team.hpp"

#pragma GCC visibility push(default)
namespace tutti::nn {

// The state of a run, on the host.
struct Checkpoint {
  // By name: one value or, if the workers' copies differed, one for each rank.
  std::map<std::string, std::vector<Array>> variables;
  // Whatever else the program needs, such as its step and Function::finished_calls.
  std::map<std::string, std::string> notes;
  // Of a variable that each replica of a pipeline updates by itself: how many ranks share a value.
  std::map<std::string, int> repeats{};
};

// Reads the variables, whose names must differ. A sliced variable is stored whole.
Checkpoint capture(Team& team, const std::vector<Shared>& variables);
// Sets the variables on every worker. Copies that differed are put back rank by rank. It is an
// Error, and changes nothing, if the team has not one worker for each of them, or if a variable is
// missing, extra or misshapen.
void restore(Team& team, const std::vector<Shared>& variables, const Checkpoint& checkpoint);

// Saving is atomic: a full disk or a kill leaves the earlier file whole.
void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);
Checkpoint load_checkpoint(const std::filesystem::path& path);  // of this or any earlier release

}  // namespace tutti::nn
#pragma GCC visibility pop
