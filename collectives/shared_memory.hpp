// Collectives on buffers that lie in the arena. Ranks read and write each other's buffers in place.
#pragma once

#include <memory>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// If the control block has a gate, it reaches the other hosts through that.
std::unique_ptr<Communicator> open_shared_memory_communicator(Mailbox& mailbox);

}  // namespace tutti::detail
