// Moves variables' values from rank to rank. A function with stages or experts needs each variable
// on particular ranks, so a call first moves there whatever is elsewhere.
#pragma once

#include <functional>
#include <span>

#include "master/variables/store.hpp"

namespace tutti::detail {

struct Relocation {
  Shared variable;
  Owners owners;
};
// Each new owner gets the value that stood for its own, and all other ranks give up theirs. Throws
// Error, and moves nothing, if a copy would be given up that differs from its new owner's.
void relocate(VariableStore& store, std::span<const Relocation> moves);

// Throws Error if any rank's copy differs from that of the rank `stand_in(rank)`. The message says
// that `event` would keep only one of the two.
void require_equal_copies(VariableStore& store, const Shared& variable,
                          const std::function<int(int)>& stand_in, std::string_view event);

// After a restart, replaces each lost copy of which an identical one is left.
void recover_lost_copies(VariableStore& store);

}  // namespace tutti::detail
