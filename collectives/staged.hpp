// The Communicator for any device that has no collectives of its own, such as GPUs without NCCL. It
// copies the data to a staging block in CPU memory, runs the collective there, and copies the
// result back.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "collectives/communicator.hpp"
#include "device/device.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// `cpu_comm` runs the collectives on the staged data. `staging` is this rank's block of the arena,
// aligned to `alignment` and equally large on all ranks. It is pinned at its first use.
std::unique_ptr<Communicator> open_staged_communicator(Device& device, Mailbox& mailbox,
                                                       Communicator& cpu_comm,
                                                       std::span<std::byte> staging);

}  // namespace tutti::detail
