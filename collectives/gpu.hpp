// Chooses the Communicator for a rank whose buffers are in GPU memory: NCCL, or staging through CPU
// memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "collectives/communicator.hpp"
#include "device/device.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// All ranks must agree on `use_nccl`, and with it no two may share a GPU. Without it, data is
// copied through `staging` and exchanged by `cpu_comm`, the shared-memory communicator. With it,
// those two only carry NCCL's unique id. `staging` is this rank's block of the arena, and is
// equally large on all ranks. A few MiB will do, since larger messages go in chunks. The device,
// the mailbox, `cpu_comm` and `staging` must outlive the result.
//
// Opening is not a collective. NCCL is set up for each group at the group's first collective, and
// again at the first one after `abandon`, which every rank must then have called.
//
// Neither communicator can be recorded in a CUDA graph. NCCL wants all ranks to replay a call or
// none, but ranks with unequal shares of the rows repeat different plans. So a plan records only
// the stretches between its collectives.
std::unique_ptr<Communicator> open_gpu_communicator(Device& device, Mailbox& mailbox,
                                                    Communicator& cpu_comm,
                                                    std::span<std::byte> staging, bool use_nccl);

// The Communicator for any device that has no collectives of its own, such as GPUs without NCCL. It
// copies the data to `staging`, has `cpu_comm` run the collective there, and copies the result
// back. `staging` must be aligned to `alignment`. It is pinned at its first use.
std::unique_ptr<Communicator> open_staged_communicator(Device& device, Mailbox& mailbox,
                                                       Communicator& cpu_comm,
                                                       std::span<std::byte> staging);

}  // namespace tutti::detail
