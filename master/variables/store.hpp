// The values of a team's variables. The VariableStore is their only owner: it gives a variable
// storage when the team first uses it, and frees that when the program drops its last handle.
//
// Every change goes through a Transaction (transaction.hpp), which fills other buffers and then
// swaps them in, or has the ranks overwrite a value in a way that a death cannot cut short. So no
// failure can leave a value half written. VariableReader (reader.hpp) reads values back.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "master/runtime.hpp"
#include "master/variables/copies.hpp"

namespace tutti::detail {

using Variables = std::vector<Shared>;

// For each rank, the rank whose copy stands for its own. A stage's variable is owned by one rank of
// each replica, and an expert's by one rank of the team. It is empty if every rank owns a copy.
using Owners = std::vector<int>;

// What is known about how the copies of a variable relate to each other.
struct Consistency {
  static constexpr int entangled = 0;

  bool identical = false;  // All copies are equal, so any of them can replace a lost one.
  // When each replica of a pipeline computes a value from its own rows, this many consecutive ranks
  // have that value, and a sum must count it once. It is `entangled` if such values have been mixed
  // with those of single workers, so that no count is right.
  int repeats = 1;

  // What holds after some of the copies, but not all, have been given new values.
  Consistency after_partial_write() const { return {false, repeats == 1 ? 1 : entangled}; }
};

// One team's storage for one variable.
struct StoredVariable {
  using Copy = Copies::Copy;

  Shared variable() const;  // It is empty if the last handle is just being destroyed.
  const std::string& name() const { return variable().name(); }
  std::string describe(int rank, const Shape& shape) const {
    return cat('\'', name(), "' ", shape, " of rank ", rank);
  }
  int owner(int rank) const { return owners.empty() ? rank : owners[rank]; }
  bool is_owned_by(int rank) const { return owner(rank) == rank; }
  // The copy that stands for a rank's own. Throws Error if its value was lost.
  const Copy& copy_for(int rank) const;
  std::vector<Shape> shapes() const;  // Those of `copy_for`, by rank.
  std::int64_t total_rows() const;    // Those of all ranks' values, even of any that were lost.
  // False if a rank's value only repeats a lower rank's. Throws Error if that cannot be told.
  bool counts_by_itself(int rank) const;
  // The shape of all ranks' values: stacked, or end to end with each value there once.
  Shape joined_shape(Join join) const;

  std::weak_ptr<const Node> node;
  Copies copies;
  Owners owners{};
  Consistency consistency{};
  std::weak_ptr<const DeviceBuffer> viewed{};  // The buffer of its views, if any live.
  bool is_unset = true;  // It has not even its first value yet. See VariableStore::entry.
  bool follows = false;  // It has never been written, and has a VariableInfo::shaped_like.
};

class VariableStore {
 public:
  explicit VariableStore(Runtime& runtime);
  VariableStore(const VariableStore&) = delete;

  Runtime& runtime() { return runtime_; }

  // Returns a variable's storage, which stays valid for as long as the caller holds the variable.
  // On first use this gives the variable its initial value.
  StoredVariable& storage(const Shared& variable);
  // The same without a first value, for a caller that will replace all of it. If the variable is
  // new to the team, it will live on the ranks that `owners` names.
  StoredVariable& entry(const Shared& variable, const Owners& owners = {});
  bool contains(const Shared& variable) const { return find(variable) != nullptr; }
  Variables variables() const;  // Those that have storage, oldest first.

  // For views.cpp: keeps the variable in its present buffer for as long as the result lives. The
  // copies must be equal.
  std::shared_ptr<const DeviceBuffer> pin(StoredVariable& stored);
  void settle_views() noexcept;  // Every operation ends with this.
  // Throws Error if hosts have written differently to their views. Calls and reads start with this.
  void agree_on_views();

  // Marks as lost the values that died with these ranks' processes.
  void forget_values_of(std::span<const int> ranks);

 private:
  StoredVariable* find(const Shared& variable) const;
  void give_first_value(StoredVariable& stored, const Shared& variable);
  void fill_with_zeros(StoredVariable& stored, const StoredVariable& like);

  Runtime& runtime_;
  // By VariableInfo::id. tables_mutex() guards the map, since any thread may drop a variable's last
  // handle. The TeamLock guards the entries' contents.
  std::map<std::uint64_t, std::unique_ptr<StoredVariable>> stored_;
  // The variables that have a view on this host, and those that may still have one on any host.
  std::vector<std::weak_ptr<const Node>> viewed_, exposed_;
  std::shared_ptr<void> subscription_;  // It comes last, so that it ends before the map does.
};

bool same_bits(const Array& a, const Array& b);  // For two values of one variable.
// Throws Error unless the variable can hold a value of this dtype and shape.
void check_fits(const Shared& variable, DType dtype, const Shape& shape);
// Throws Error if the list has a variable twice, or something that is not a variable.
void check_distinct(const Variables& variables);

}  // namespace tutti::detail
