// The Communicator for buffers in the arena. Ranks read and write each other's buffers in place, so
// nothing is copied to a queue on the way.
#pragma once

#include <memory>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// If the control block has proxy queues, the result reaches the other hosts too (hierarchical.hpp).
std::unique_ptr<Communicator> open_shared_memory_communicator(Mailbox& mailbox);

}  // namespace tutti::detail
