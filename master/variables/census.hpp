// What a team's memory goes to on this host, by kind: for the profile, the prompt, and the message
// about a call that does not fit.
#pragma once

#include "master/variables/store.hpp"

namespace tutti::detail {

// Equal copies that are one buffer count once. The workspaces are those of the latest call.
MemoryUse memory_use(VariableStore& store);

}  // namespace tutti::detail
