// Checkpoints: copying a team's variables to and from a Checkpoint, and that to and from an .npz
// archive. docs/formats.md describes the archive's members.
#include "tutti/nn/checkpoint.hpp"

#include <malloc.h>

#include <algorithm>
#include <set>

#include "compile/definition.hpp"
#include "core/storage.hpp"
#include "master/team_state.hpp"
#include "master/variables/transaction.hpp"
#include "nn/support.hpp"
#include "tutti/io.hpp"

namespace tutti::nn {
namespace {

constexpr std::int64_t version = 1;
const std::string version_key = "tutti-checkpoint";
const std::string notes_folder = "notes/";
const std::string repeats_folder = "repeats/";

std::string folder_of(std::size_t rank) {
  return rank == 0 ? "variables/" : "rank-" + std::to_string(rank) + '/';
}

using detail::is_sliced;

// Returns the names, and throws Error if two are the same.
std::set<std::string> distinct_names(const std::vector<Shared>& variables) {
  std::set<std::string> names;
  for (const Shared& variable : variables) {
    if (!names.insert(variable.name()).second)
      refuse("a checkpoint knows variables by name, but two are named ", variable.name());
  }
  return names;
}

detail::Consistency consistency_of(Team& team, const Shared& variable) {
  return detail::TeamLock(*detail::Access::state(team)).store().storage(variable).consistency;
}

void set_repeats(Team& team, const Shared& variable, int repeats) {
  const detail::TeamLock lock(*detail::Access::state(team));
  detail::StoredVariable& stored = lock.store().storage(variable);
  detail::Transaction transaction(lock.runtime());
  transaction.declare(stored, {stored.consistency.identical, repeats});
  transaction.commit();
}

const std::vector<Array>& copies_for(const Shared& variable, const Checkpoint& checkpoint) {
  const auto found = checkpoint.variables.find(variable.name());
  if (found == checkpoint.variables.end() || found->second.empty())
    refuse("the checkpoint lacks the variable ", variable.name());
  const auto fits = [](Dim dim, std::int64_t extent) {
    return dim.fixed().value_or(extent) == extent;
  };
  for (const Array& copy : found->second) {
    if (copy.dtype() == variable.dtype() && std::ranges::equal(variable.dims(), copy.shape(), fits))
      continue;
    refuse("the checkpoint has ", variable.name(), " as ", type_of(copy.dtype(), copy.shape()),
           ", but the program has it as ", type_of(variable));
  }
  return found->second;
}

}  // namespace

Checkpoint capture(Team& team, const std::vector<Shared>& variables) {
  distinct_names(variables);
  Checkpoint checkpoint;
  const std::vector<Array> masters = team.get(variables);
  for (std::size_t i = 0; i < variables.size(); ++i)
    checkpoint.variables[variables[i].name()] = {masters[i]};
  std::vector<Shared> copied;  // Those whose copies may differ, and so must be read on every rank.
  for (const Shared& variable : variables) {
    if (is_sliced(variable)) continue;
    const auto [identical, repeats] = consistency_of(team, variable);
    if (repeats != 1) checkpoint.repeats[variable.name()] = repeats;
    if (!identical) copied.push_back(variable);
  }
  for (int rank = 1; rank < team.size(); ++rank) {
    const std::vector<Array> values = team.get(copied, rank);
    for (std::size_t i = 0; i < copied.size(); ++i) {
      std::vector<Array>& copies = checkpoint.variables[copied[i].name()];
      if (copies.size() == 1 && detail::same_bits(copies[0], values[i])) continue;
      copies.resize(team.size(), Array(copies[0]));
      copies[rank] = values[i];
    }
  }
  return checkpoint;
}

void restore(Team& team, const std::vector<Shared>& variables, Checkpoint checkpoint) {
  const std::set<std::string> names = distinct_names(variables);
  for (const Shared& variable : variables) {
    const auto copies = std::ssize(copies_for(variable, checkpoint));
    if (copies == 1 || copies == team.size()) continue;
    refuse("the checkpoint has ", copies, " copies of ", variable.name(),
           ", which differ, but the team has ", team.size(), "; use ", copies,
           " workers, or first replace them in ",
           "Checkpoint::variables by one, such as their sum or their average");
  }
  for (const auto& [name, copies] : checkpoint.variables) {
    if (!names.contains(name))
      refuse("the checkpoint has the variable ", name, ", which the program lacks");
  }
  constexpr std::size_t worth_trimming = 1 << 20;  // malloc would keep what is freed, unused.
  std::size_t freed = 0;
  for (const Shared& variable : variables) {
    if (std::exchange(freed, 0) >= worth_trimming) malloc_trim(0);
    const std::vector<Array> copies = std::move(checkpoint.variables.at(variable.name()));
    freed = detail::bytes_of(copies[0]);
    is_sliced(variable) ? team.scatter(variable, copies[0]) : team.broadcast(variable, copies[0]);
    if (is_sliced(variable)) continue;
    for (int rank = 1; rank < std::ssize(copies); ++rank) team.set(variable, copies[rank], rank);
    if (const auto found = checkpoint.repeats.find(variable.name());
        found != checkpoint.repeats.end())
      set_repeats(
          team, variable,
          std::ssize(copies) == team.size() && team.size() > 1 ? found->second : team.size());
  }
}

void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  std::map<std::string, Array> arrays{{version_key, scalar(version)}};
  for (const auto& [name, copies] : checkpoint.variables) {
    for (std::size_t rank = 0; rank < copies.size(); ++rank)
      arrays[folder_of(rank) + name] = copies[rank];
  }
  for (const auto& [key, text] : checkpoint.notes)
    arrays[notes_folder + key] = array<std::uint8_t>({-1}, {text.begin(), text.end()});
  for (const auto& [name, repeats] : checkpoint.repeats)
    arrays[repeats_folder + name] = scalar(repeats);
  save_npz(path, arrays);
}

Checkpoint load_checkpoint(const std::filesystem::path& path) {
  std::map<std::string, Array> arrays = load_npz(path);
  const auto mark = arrays.extract(version_key);
  if (!mark || mark.mapped().dtype() != DType::i64 || mark.mapped().size() != 1) {
    refuse(path.string(), " is not a checkpoint, although it may hold weights");
  }
  if (const auto found = mark.mapped().item<std::int64_t>(); found != version) {
    refuse(path.string(), " is a checkpoint of version ", found,
           ", but this tutti reads up to version ", version, "; use a newer tutti");
  }
  Checkpoint checkpoint;
  for (const auto& [key, value] : arrays) {
    if (key.starts_with(notes_folder) && value.dtype() == DType::u8) {
      const auto letters = value.values<std::uint8_t>();
      checkpoint.notes[key.substr(notes_folder.size())].assign(letters.begin(), letters.end());
    } else if (key.starts_with(repeats_folder) && value.dtype() == DType::i32 &&
               value.size() == 1 && value.item<int>() >= 0) {
      checkpoint.repeats[key.substr(repeats_folder.size())] = value.item<int>();
    } else if (key.starts_with(folder_of(0))) {
      const std::string name = key.substr(folder_of(0).size());
      std::vector<Array>& copies = checkpoint.variables[name];
      for (auto copy = arrays.find(key); copy != arrays.end();
           copy = arrays.find(folder_of(copies.size()) + name))
        copies.push_back(copy->second);
    }
  }
  std::size_t understood = checkpoint.notes.size() + checkpoint.repeats.size();
  for (const auto& [name, copies] : checkpoint.variables) understood += copies.size();
  if (understood != arrays.size())
    refuse(path.string(), " is damaged: it has members that no checkpoint has");
  return checkpoint;
}

}  // namespace tutti::nn
