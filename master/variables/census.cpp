#include "master/variables/census.hpp"

#include <unordered_set>

#include "compile/registry.hpp"
#include "core/machine.hpp"

namespace tutti::detail {

MemoryUse memory_use(VariableStore& store) {
  MemoryUse use = store.runtime().memory().workspace_use;
  std::unordered_set<const void*> counted;
  for (const Shared& variable : store.variables()) {
    std::size_t& total =
        node_of(variable).variable->is_optimizer_state ? use.optimizer_state : use.variables;
    for (const StoredVariable::Copy& copy : store.entry(variable).copies.entries()) {
      for (const DeviceBuffer* buffer : {&copy.value, &copy.spare}) {
        if (buffer->owner && counted.insert(buffer->owner.get()).second) total += buffer->size();
      }
    }
  }
  return use;
}

void require_room_for(VariableStore& store, const Variables& variables) {
  // Otherwise they lie on GPUs, or may be spread over the hosts.
  if (!store.runtime().memory().traits.shared_by_team) return;
  MemoryUse use;
  for (const Shared& variable : variables) {
    if (!store.entry(variable).is_unset) continue;
    const VariableInfo& info = *node_of(variable).variable;
    const auto* recipe = std::get_if<Recipe>(&info.initial);
    std::size_t& total = info.is_optimizer_state ? use.optimizer_state : use.variables;
    total += byte_count(variable.dtype(),
                        recipe != nullptr ? recipe->shape : std::get<Array>(info.initial).shape());
  }
  try {
    if (use.total() >= large_allocation) require_memory(use.total());
  } catch (const Error& error) {
    fail(error.what(), ". Before any activations, the function needs: variables ",
         byte_size(static_cast<double>(use.variables)), ", optimizer state ",
         byte_size(static_cast<double>(use.optimizer_state)),
         "; `slices` cannot help, so use a smaller model, or an optimizer with less state");
  }
}

}  // namespace tutti::detail
