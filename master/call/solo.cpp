#include "master/call/solo.hpp"

#include "compile/definition.hpp"
#include "master/variables/relocation.hpp"

namespace tutti::detail {

void add_solo_updates(VariableStore& store, std::span<const Update> updates,
                      std::span<const std::map<int, Array>> values, Transaction& transaction) {
  for (const Update& update : updates) {
    if (update.scope == Scope::worker || is_sliced(update.variable)) continue;
    require_equal_copies(store, update.variable, [](int /*rank*/) { return 0; }, "a solo update");
  }
  for (std::size_t i = 0; i < updates.size(); ++i) {
    if (is_sliced(updates[i].variable)) continue;
    StoredVariable& stored = store.storage(updates[i].variable);
    updates[i].scope == Scope::worker ? transaction.set(stored, 0, values[i].at(0))
                                      : transaction.broadcast(stored, values[i].at(0));
  }
}

}  // namespace tutti::detail
