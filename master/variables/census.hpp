// What a team's memory goes to on this host, by kind: for the profile, the prompt, and the message
// about a call that does not fit.
#pragma once

#include "master/variables/store.hpp"

namespace tutti::detail {

// Equal copies that are one buffer count once. The workspaces are those of the latest call.
MemoryUse memory_use(VariableStore& store);
// Throws Error if the first values that these still lack cannot all fit, before any is drawn.
void require_room_for(VariableStore& store, const Variables& variables);

}  // namespace tutti::detail
