// Collectives on buffers in GPU memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "collectives/communicator.hpp"
#include "device/device.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// NCCL if `use_nccl`, which all ranks must agree on, and for which no two may share a GPU.
// Otherwise the data is staged through `staging`, this rank's block of the arena, and `host`, the
// shared-memory communicator, which also carries NCCL's unique id. `staging` is equally large on
// all ranks (a few MiB; larger messages go in chunks), and this pins it. All four must outlive the
// result.
//
// Makes no collective call itself: NCCL is set up for each group at its first collective, and again
// at the first one after `abandon`, which every rank must then have called.
//
// Neither kind can be recorded. NCCL wants all ranks to replay a call or none, but ranks with
// unequal shares repeat different plans. So record the stretches between collectives.
std::unique_ptr<Communicator> open_gpu_communicator(Device& device, Mailbox& mailbox,
                                                    Communicator& host,
                                                    std::span<std::byte> staging, bool use_nccl);

}  // namespace tutti::detail
