// The boundary between libtutti and the NCCL communicator, which lives in the CUDA plugin. The
// plugin knows nothing of the control block, so it reaches the other ranks through callbacks.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "collectives/communicator.hpp"
#include "device/device.hpp"

namespace tutti::detail {

struct NcclBootstrap {
  using Poll = std::function<void()>;

  int rank;  // This rank, in the team.
  int size;  // The size of the team.
  // Broadcasts a few bytes of CPU memory from the first rank of a group to the other members.
  std::function<void(std::span<std::byte>, Group)> broadcast;
  // Runs a wait that depends on other ranks, as Mailbox::wait_polling does. The wait is given a
  // `poll`, which throws if a rank fails, is lost or times out.
  std::function<void(const std::function<void(const Poll& poll)>&)> wait_polling;
  bool compresses = false;  // Whether gradients travel as bfloat16.
};

// Opens the Communicator for GPUs that is built on NCCL. Only the plugin has this function, so
// libtutti reaches it through the entry below. The device must be the plugin's. Throws Error if
// NCCL is missing.
std::unique_ptr<Communicator> open_nccl_communicator(Device& device,
                                                     const NcclBootstrap& bootstrap);

// The plugin exports one of these as `tutti_nccl_entry`.
struct NcclEntry {
  decltype(&open_nccl_communicator) open;
};

}  // namespace tutti::detail
