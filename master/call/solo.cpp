#include "master/call/solo.hpp"

#include <algorithm>

#include "master/variables/reader.hpp"
#include "master/variables/relocation.hpp"

namespace tutti::detail {
namespace {

// Gives each rank as many rows as it had, if their total is the same, and else scatters them
// evenly.
void split_as_before(Transaction& transaction, StoredVariable& stored, const Array& value) {
  std::int64_t had = 0;
  for (const StoredVariable::Copy& copy : stored.copies) had += copy.value ? copy.shape[0] : 0;
  if (had != value.shape()[0]) return transaction.scatter(stored, value);
  std::int64_t first = 0;
  for (int rank = 0; const StoredVariable::Copy& copy : stored.copies) {
    const std::int64_t end = first + (copy.value ? copy.shape[0] : 0);
    transaction.set(stored, rank++, value.slice(std::exchange(first, end), end));
  }
}

}  // namespace

SoloCall::SoloCall(VariableStore& store, const Definition& function, BoundVariables stored,
                   const CallOptions& options)
    : store_(store),
      variables_(stored.begin(), stored.end()),
      gathered_(stored.size()),
      options_(options) {
  const auto read = function.variables_read();
  if (const auto first = std::ranges::find_if(read, is_sliced); first != read.end())
    join_local_batches(*first);
  Transaction transaction(store.runtime());
  for (std::size_t i = 0; i < stored.size(); ++i) {
    if (!is_sliced(function.variables()[i])) continue;
    variables_[i] = &(gathered_[i] = {stored[i]->node, stored[i]->copies});
    gathered_[i].copies[0].spare = {};
    if (i < read.size())
      transaction.set(gathered_[i], 0, read_joined(store, {read[i]}, Join::concat)[0]);
  }
  transaction.commit();
}

void SoloCall::join_local_batches(const Shared& variable) {
  const std::vector<Selection>& local = options_.local_batch;
  // Otherwise there is no `local_batch`, or one that Binding will refuse.
  if (local.size() != 1 && std::ssize(local) != store_.runtime().size()) return;
  std::vector<std::int64_t> rows;
  std::int64_t before = 0;
  for (int rank = 0; const Shape& shape : store_.storage(variable).shapes()) {
    const RowSelection own = pick(local[local.size() == 1 ? 0 : rank], shape[0],
                                  [&] { return cat("of ", cite(variable), " on rank ", rank); });
    for (std::int64_t i = 0; i < own.count; ++i)
      rows.push_back(before + (own.indices != nullptr ? own.indices[i] : own.first + i));
    before += shape[0];
    ++rank;
  }
  options_.local_batch = {Selection(std::move(rows))};
}

void SoloCall::commit(std::span<const Update> updates,
                      std::span<const std::map<int, Array>> values) {
  for (const Update& update : updates) {
    if (update.scope == Scope::worker || is_sliced(update.variable)) continue;
    require_equal_copies(store_, update.variable, [](int /*rank*/) { return 0; }, "a solo update");
  }
  Transaction transaction(store_.runtime());
  for (std::size_t i = 0; i < updates.size(); ++i) {
    StoredVariable& stored = store_.storage(updates[i].variable);
    const Array& value = values[i].at(0);
    if (is_sliced(updates[i].variable)) {
      split_as_before(transaction, stored, value);
    } else if (updates[i].scope == Scope::worker) {
      transaction.set(stored, 0, value);
    } else {
      transaction.broadcast(stored, value);
    }
  }
  transaction.commit();
}

}  // namespace tutti::detail
