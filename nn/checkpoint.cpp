// Checkpoints: copying a team's variables to and from a Checkpoint, and that to and from an .npz
// archive. docs/formats.md describes the archive's members.
#include "tutti/nn/checkpoint.hpp"

#include <malloc.h>

#include <algorithm>
#include <set>

#include "compile/definition.hpp"
#include "compile/registry.hpp"
#include "core/storage.hpp"
#include "master/team_state.hpp"
#include "master/variables/transaction.hpp"
#include "master/variables/views.hpp"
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

struct Keyed {
  std::vector<Shared> variables;
  std::vector<std::string> keys;
};

// A variable's key is its name. Of those that share a name, the later made get "#2", "#3" and so
// on, so the order of the list does not matter. One that is listed twice counts once.
Keyed with_keys(const std::vector<Shared>& variables) {
  std::map<std::uint64_t, Shared> by_age;
  for (const Shared& variable : variables) {
    detail::require_variable(variable);
    by_age.emplace(detail::node_of(variable).variable->id, variable);
  }
  Keyed keyed;
  std::map<std::string, int> namesakes;
  std::set<std::string> taken;
  for (const auto& [id, variable] : by_age) {
    const int number = ++namesakes[variable.name()];
    const std::string key = variable.name() + (number == 1 ? "" : '#' + std::to_string(number));
    if (!taken.insert(key).second)
      refuse("a checkpoint would know two variables as ", key, "; rename the one that has a #");
    keyed.variables.push_back(variable);
    keyed.keys.push_back(key);
  }
  return keyed;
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

void check_views_allow(Team& team, const Shared& variable, const std::vector<Array>& copies) {
  const detail::TeamLock lock(*detail::Access::state(team));
  if (!lock.store().contains(variable)) return;
  const detail::StoredVariable& stored = lock.store().entry(variable);
  if (copies.size() > 1) refuse_while_viewed(stored, "give the workers different copies of");
  if (copies[0].shape() != stored.copies[0].shape)
    refuse_while_viewed(stored, "change the shape of");
}

// Also narrows the copies of a half-precision variable again, which were saved as f32.
const std::vector<Array>& copies_for(const Shared& variable, const std::string& key,
                                     Checkpoint& checkpoint) {
  const auto found = checkpoint.variables.find(key);
  if (found == checkpoint.variables.end() || found->second.empty())
    refuse("the checkpoint lacks the variable ", key);
  const auto fits = [](Dim dim, std::int64_t extent) {
    return dim.fixed().value_or(extent) == extent;
  };
  for (Array& copy : found->second) {
    if (detail::is_half(variable.dtype()) && copy.dtype() == DType::f32) {
      const Array narrow = copy.astype(variable.dtype());
      if (detail::same_bits(narrow.astype(DType::f32), copy)) copy = narrow;
    }
    if (copy.dtype() == variable.dtype() && std::ranges::equal(variable.dims(), copy.shape(), fits))
      continue;
    refuse("the checkpoint has ", key, " as ", type_of(copy.dtype(), copy.shape()),
           ", but the program has it as ", type_of(variable));
  }
  return found->second;
}

}  // namespace

Checkpoint capture(Team& team, const std::vector<Shared>& variables) {
  const auto [distinct, keys] = with_keys(variables);
  Checkpoint checkpoint;
  const std::vector<Array> masters = team.get(distinct);
  Keyed copied;  // Those whose copies may differ, and so must be read on every rank.
  for (std::size_t i = 0; i < distinct.size(); ++i) {
    checkpoint.variables[keys[i]] = {masters[i]};
    if (is_sliced(distinct[i])) continue;
    const auto [identical, repeats] = consistency_of(team, distinct[i]);
    if (repeats != 1) checkpoint.repeats[keys[i]] = repeats;
    if (identical) continue;
    copied.variables.push_back(distinct[i]);
    copied.keys.push_back(keys[i]);
  }
  for (int rank = 1; rank < team.size(); ++rank) {
    const std::vector<Array> values = team.get(copied.variables, rank);
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::vector<Array>& copies = checkpoint.variables[copied.keys[i]];
      if (copies.size() == 1 && detail::same_bits(copies[0], values[i])) continue;
      copies.resize(team.size(), Array(copies[0]));
      copies[rank] = values[i];
    }
  }
  return checkpoint;
}

void restore(Team& team, const std::vector<Shared>& variables, Checkpoint checkpoint) {
  const auto [distinct, keys] = with_keys(variables);
  for (std::size_t i = 0; i < distinct.size(); ++i) {
    const std::vector<Array>& values = copies_for(distinct[i], keys[i], checkpoint);
    check_views_allow(team, distinct[i], values);
    const auto copies = std::ssize(values);
    if (copies == 1 || copies == team.size()) continue;
    refuse("the checkpoint has ", copies, " copies of ", keys[i],
           ", which differ, but the team has ", team.size(), "; use ", copies,
           " workers, or first replace them in ",
           "Checkpoint::variables by one, such as their sum or their average");
  }
  const std::set<std::string> known(keys.begin(), keys.end());
  for (const auto& [key, copies] : checkpoint.variables) {
    if (!known.contains(key))
      refuse("the checkpoint has the variable ", key, ", which the program lacks");
  }
  constexpr std::size_t worth_trimming = 1 << 20;  // malloc would keep what is freed, unused.
  std::size_t freed = 0;
  for (std::size_t i = 0; const Shared& variable : distinct) {
    if (freed >= worth_trimming) malloc_trim(0);
    const std::string& key = keys[i++];
    const std::vector<Array> copies = std::move(checkpoint.variables.at(key));
    freed = detail::bytes_of(copies[0]);
    is_sliced(variable) ? team.scatter(variable, copies[0]) : team.broadcast(variable, copies[0]);
    if (is_sliced(variable)) continue;
    for (int rank = 1; rank < std::ssize(copies); ++rank) team.set(variable, copies[rank], rank);
    if (const auto found = checkpoint.repeats.find(key); found != checkpoint.repeats.end())
      set_repeats(
          team, variable,
          std::ssize(copies) == team.size() && team.size() > 1 ? found->second : team.size());
  }
}

void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  std::map<std::string, Array> arrays{{version_key, scalar(version)}};
  for (const auto& [name, copies] : checkpoint.variables) {
    for (std::size_t rank = 0; const Array& copy : copies)  // An npz file cannot hold bf16.
      arrays[folder_of(rank++) + name] =
          detail::is_half(copy.dtype()) ? copy.astype(DType::f32) : copy;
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
