// The Communicator for buffers in the arena. Ranks read and write each other's buffers in place, so
// nothing is copied to a queue on the way.
#pragma once

#include <memory>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// If the control block has proxy queues, the result reaches the other hosts too, as below.
std::unique_ptr<Communicator> open_shared_memory_communicator(Mailbox& mailbox);

// The Communicator for CPU ranks of a team that spans hosts. It uses `local` within this host, and
// the proxy thread between hosts. The mailbox's control block must have proxy queues.
std::unique_ptr<Communicator> open_hierarchical_communicator(Mailbox& mailbox,
                                                             std::unique_ptr<Communicator> local);

}  // namespace tutti::detail
