// Function::solo on a team of several: the master works alone, and stands for one device. So its
// updates must then reach the whole team. The rows of sliced variables come and go as those of any
// batch do (batch_buffers.hpp), and this file sees to the other variables.
#pragma once

#include <map>
#include <span>

#include "master/variables/transaction.hpp"

namespace tutti::detail {

// Gives the team the master's new values, of which there is one for each update that is not sliced.
// Throws Error if that would drop copies that differ from the master's.
void add_solo_updates(VariableStore& store, std::span<const Update> updates,
                      std::span<const std::map<int, Array>> values, Transaction& transaction);

}  // namespace tutti::detail
