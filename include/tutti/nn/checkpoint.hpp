// Saves a run so that it can go on later, on any number of workers. `capture` and `restore` move
// variables between a team and a Checkpoint, which is saved in the format of docs/formats.md.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tutti/team.hpp"

#pragma GCC visibility push(default)
namespace tutti::nn {

// The state of a run, in CPU memory.
struct Checkpoint {
  // Each variable's name maps to one value or, if the workers' copies differed, one for each rank.
  std::map<std::string, std::vector<Array>> variables;
  // Whatever else the program needs, such as its step and Function::finished_calls.
  std::map<std::string, std::string> notes;
  // This lists only the variables that each replica of a pipeline updates by itself. It gives the
  // number of ranks that share each of their values, so that a collective counts a value once.
  std::map<std::string, int> repeats{};
};

// Reads the variables. A sliced one is stored whole. Of several with one name, those that were made
// later are stored as "name#2", "name#3" and so on.
Checkpoint capture(Team& team, const std::vector<Shared>& variables);
// Sets the variables on every worker. Copies that differed go back rank by rank, so the team must
// have one worker for each. If it has not, or if a variable is missing, extra or misshapen, this
// throws Error and changes nothing. A checkpoint that is moved in is freed as it is used.
void restore(Team& team, const std::vector<Shared>& variables, Checkpoint checkpoint);

// Saving is atomic: a full disk or a kill leaves the earlier file whole.
void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);
// Reads a checkpoint that this release or any earlier one has saved.
Checkpoint load_checkpoint(const std::filesystem::path& path);

}  // namespace tutti::nn
#pragma GCC visibility pop
