#include "master/variables/census.hpp"

#include <unordered_set>

#include "compile/registry.hpp"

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

}  // namespace tutti::detail
