// What the NCCL communicator, which lives in the CUDA plugin, needs to know of its ranks.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "collectives/communicator.hpp"
#include "device/device.hpp"

namespace tutti::detail {

struct NcclGroup {
  using Poll = std::function<void()>;

  int rank;
  int size;
  // A few host bytes, from the first rank of a group to the rest.
  std::function<void(std::span<std::byte>, Group)> broadcast;
  // Runs a wait for the other ranks, whose `poll` throws if one fails, is lost or times out.
  std::function<void(const std::function<void(const Poll& poll)>&)> watched;
  bool compresses = false;  // Gradients.
};

// Exported by the plugin as `tutti_nccl_entry`.
struct NcclEntry {
  // The device must be the plugin's. Throws Error if NCCL is missing.
  std::unique_ptr<Communicator> (*open)(Device& device, const NcclGroup& group);
};

}  // namespace tutti::detail
