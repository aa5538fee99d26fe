// Collectives on buffers in the arena, for a team that spans hosts.
#pragma once

#include <memory>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// `local` serves groups that lie on this host. The mailbox's control block must have a gate.
std::unique_ptr<Communicator> open_hierarchical_communicator(Mailbox& mailbox,
                                                             std::unique_ptr<Communicator> local);

}  // namespace tutti::detail
