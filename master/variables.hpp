// What the rest of the master needs of the operations on variables.
#pragma once

#include "master/transfer.hpp"

namespace tutti::detail {

void broadcast_from_master(TeamState& team, const std::vector<Shared>& variables);

}  // namespace tutti::detail
