// Collectives on device memory by way of the host: copy out, use shared memory, copy back.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "collectives/communicator.hpp"
#include "device/device.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// `staging` is this rank's block of the arena, aligned to `alignment` and equally large on all.
std::unique_ptr<Communicator> open_staged_communicator(Device& device, Mailbox& mailbox,
                                                       Communicator& host,
                                                       std::span<std::byte> staging);

}  // namespace tutti::detail
