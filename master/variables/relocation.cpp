#include "master/variables/relocation.hpp"

#include <algorithm>

#include "compile/definition.hpp"
#include "master/variables/reader.hpp"
#include "master/variables/transaction.hpp"

namespace tutti::detail {

void require_equal_copies(VariableStore& store, const Shared& variable,
                          const std::function<int(int)>& stand_in, std::string_view event) {
  const StoredVariable& stored = store.storage(variable);
  for (int rank = 0; rank < std::ssize(stored.copies) && !stored.consistency.identical; ++rank) {
    const int own = stored.owner(rank);
    const int other = stored.owner(stand_in(rank));
    if (own == other || !stored.copies[own].value) continue;
    const Array value = read_copies(store, {variable}, own)[0];
    if (same_bits(value, read_copies(store, {variable}, other)[0])) continue;
    fail("the copies of ", cite(variable), " on ranks ", other, " and ", own, " differ, and ",
         event, " would keep only one; all_reduce or broadcast it first");
  }
}

void relocate(VariableStore& store, std::span<const Relocation> moves) {
  if (moves.empty()) return;
  for (const Relocation& move : moves) {
    if (move.owners.empty()) continue;
    require_equal_copies(
        store, move.variable, [&](int rank) { return move.owners[rank]; },
        "placing it on a stage or an expert");
  }
  Transaction transaction(store.runtime());
  for (const auto& [variable, owners] : moves) {
    StoredVariable& stored = store.storage(variable);
    for (int rank = 0; rank < std::ssize(stored.copies); ++rank) {
      if (!stored.is_owned_by(rank) && (owners.empty() || owners[rank] == rank))
        transaction.copy(stored, stored.owner(rank), rank);
    }
    transaction.declare(stored, stored.consistency, owners);
  }
  transaction.commit();
}

void recover_lost_copies(VariableStore& store) {
  const Variables variables = store.variables();
  Transaction transaction(store.runtime());
  for (const Shared& variable : variables) {
    StoredVariable& stored = store.storage(variable);
    const auto entries = stored.copies.entries();
    const auto left =
        std::ranges::find_if(entries, [](const auto& copy) { return bool(copy.value); });
    if (!stored.consistency.identical || left == entries.end()) continue;
    for (int rank = 0; rank < std::ssize(stored.copies); ++rank) {
      if (stored.is_owned_by(rank) && !stored.copies[rank].value)
        transaction.copy(stored, static_cast<int>(left - entries.begin()), rank);
    }
  }
  transaction.commit();
}

}  // namespace tutti::detail
