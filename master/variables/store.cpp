#include "master/variables/store.hpp"

#include <algorithm>
#include <unordered_set>

#include "compile/definition.hpp"
#include "compile/registry.hpp"
#include "core/process.hpp"
#include "core/storage.hpp"
#include "device/draw.hpp"
#include "master/variables/transaction.hpp"

namespace tutti::detail {

Shared StoredVariable::variable() const {
  Shared handle;
  Access::node(handle) = node.lock();
  return handle;
}

const StoredVariable::Copy& StoredVariable::copy_for(int rank) const {
  const Copy& copy = copies[owner(rank)];
  if (!copy.value) {
    fail("the value of ", cite(variable()), " on rank ", owner(rank),
         " was lost with that worker; set, broadcast or scatter it again");
  }
  return copy;
}

std::vector<Shape> StoredVariable::shapes() const {
  std::vector<Shape> all(copies.size());
  for (int rank = 0; Shape & shape : all) shape = copy_for(rank++).shape;
  return all;
}

std::int64_t StoredVariable::total_rows() const {
  std::int64_t total = 0;
  for (int rank = 0; rank < std::ssize(copies); ++rank) total += copies[owner(rank)].shape[0];
  return total;
}

bool StoredVariable::counts_by_itself(int rank) const {
  if (consistency.repeats != Consistency::entangled) return rank % consistency.repeats == 0;
  fail("the copies of '", name(), "' mix values of single workers with values that the stages ",
       "of a pipeline share, so some would count twice; reduce and reset it before it passes ",
       "between a function with stages and one without");
}

Shape StoredVariable::joined_shape(Join join) const {
  std::vector<Shape> parts;
  for (int rank = 0; Shape & shape : shapes()) {
    if (join == Join::stack || counts_by_itself(rank++)) parts.push_back(std::move(shape));
  }
  Shape joined = parts[0];
  const int uneven_axes = join == Join::concat ? 1 : 0;
  if (std::ssize(joined) < uneven_axes)
    fail("the variable ", cite(variable()), " has no axis to join along; stack it");
  for (const Shape& shape : std::span(parts).subspan(1)) {
    if (!std::equal(shape.begin() + uneven_axes, shape.end(), joined.begin() + uneven_axes)) {
      fail(
          "the workers' values of ", cite(variable()), " have the shapes ", parts,
          ", which must be equal",
          join == Join::concat ? " but for the first axis" : "; Join::concat takes uneven lengths");
    }
    if (join == Join::concat) joined[0] += shape[0];
  }
  if (join == Join::stack) joined.insert(joined.begin(), std::ssize(copies));
  return joined;
}

VariableStore::VariableStore(Runtime& runtime)
    : runtime_(runtime),
      subscription_(on_variable_destroyed([this](std::uint64_t id) { stored_.erase(id); })) {}

StoredVariable* VariableStore::find(const Shared& variable) const {
  require_variable(variable);
  const std::scoped_lock lock(tables_mutex());
  const auto found = stored_.find(node_of(variable).variable->id);
  return found != stored_.end() ? found->second.get() : nullptr;
}

StoredVariable& VariableStore::entry(const Shared& variable, const Owners& owners) {
  if (StoredVariable* found = find(variable)) return *found;
  auto made = std::make_unique<StoredVariable>(
      StoredVariable{Access::node(variable), Copies(runtime_.cluster().topology()), owners});
  const std::scoped_lock lock(tables_mutex());
  return *(stored_[node_of(variable).variable->id] = std::move(made));
}

StoredVariable& VariableStore::storage(const Shared& variable) {
  StoredVariable& stored = entry(variable);
  if (stored.is_unset) give_first_value(stored, variable);
  if (stored.follows) fill_with_zeros(stored, storage(node_of(variable).variable->shaped_like));
  return stored;
}

void VariableStore::fill_with_zeros(StoredVariable& stored, const StoredVariable& like) {
  bool fits = true;
  for (int rank = 0; rank < runtime_.size(); ++rank)
    fits = fits && stored.copies[rank].shape == like.copies[rank].shape;
  if (fits) return;
  const DType dtype = stored.variable().dtype();
  Transaction transaction(runtime_);
  for (int rank = 0; rank < runtime_.size(); ++rank) {
    const Shape& shape = like.copies[rank].shape;
    // Of a value on another host, only the shape is needed.
    transaction.set(
        stored, rank,
        runtime_.cluster().is_here(rank) ? zeros(dtype, shape) : wrap(dtype, shape, nullptr));
  }
  transaction.commit();
  stored.follows = true;  // These zeros are still its first value.
}

void VariableStore::give_first_value(StoredVariable& stored, const Shared& variable) {
  const VariableInfo& info = *node_of(variable).variable;
  const auto* recipe = std::get_if<Recipe>(&info.initial);
  Cluster& cluster = runtime_.cluster();
  cluster.agree([&] { return cat("gives '", variable.name(), "' its first value"); });
  Transaction transaction(runtime_);
  // One host may have started it as zeros, and another from a file.
  if (std::ranges::min(cluster.gather<int>(recipe != nullptr)) != 0 && !is_sliced(variable)) {
    transaction.draw(stored, *recipe);
  } else {
    const Array value = recipe != nullptr ? uninitialized(variable.dtype(), recipe->shape)
                                          : std::get<Array>(info.initial);
    if (recipe != nullptr) draw(recipe->distribution, {data_of(value), bytes_of(value)});
    is_sliced(variable) ? transaction.scatter(stored, cluster.broadcast(variable.name(), value))
                        : transaction.broadcast(stored, value);
  }
  transaction.commit();
  stored.follows = !is_empty(info.shaped_like);
}

Variables VariableStore::variables() const {
  Variables all;
  const std::scoped_lock lock(tables_mutex());
  for (const auto& [id, stored] : stored_) {
    if (Shared variable = stored->variable(); Access::node(variable) && !stored->is_unset)
      all.push_back(std::move(variable));
  }
  return all;
}

void VariableStore::forget_values_of(std::span<const int> ranks) {
  if (runtime_.memory().traits.survives_workers) return;
  for (const Shared& variable : variables()) {
    for (const int rank : ranks) find(variable)->copies.own(rank).value = {};
  }
}

bool same_bits(const Array& a, const Array& b) {
  return a.shape() == b.shape() && std::equal(data_of(a), data_of(a) + bytes_of(a), data_of(b));
}

void check_fits(const Shared& variable, DType dtype, const Shape& shape) {
  if (dtype != variable.dtype() || !fits(variable.dims(), shape)) {
    fail("the variable ", cite(variable), " cannot hold ", dtype, shape,
         "; the dtype must be the same, ",
         "and only an axis that is declared with a name may change its length");
  }
}

void check_distinct(const Variables& variables) {
  std::unordered_set<const Node*> seen;
  for (const Shared& variable : variables) {
    require_variable(variable);
    if (!seen.insert(&node_of(variable)).second)
      fail("the variable ", cite(variable), " is listed twice");
  }
}

}  // namespace tutti::detail
