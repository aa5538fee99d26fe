// The Communicator for CPU ranks of a team that spans hosts. It uses shared memory within a host,
// and the proxy thread between hosts.
#pragma once

#include <memory>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// `local` runs the collectives within this host. The mailbox's control block must have proxy
// queues.
std::unique_ptr<Communicator> open_hierarchical_communicator(Mailbox& mailbox,
                                                             std::unique_ptr<Communicator> local);

}  // namespace tutti::detail
