// What the NCCL communicator, which lives in the CUDA plugin, needs to know of its ranks.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "collectives/communicator.hpp"

namespace tutti::detail {

struct NcclGroup {
  using Poll = std::function<void()>;

  int rank;
  int size;
  // A few host bytes, from the first rank of a group to the rest.
  std::function<void(std::span<std::byte>, Group)> broadcast;
  // Runs a wait for the other ranks, whose `poll` throws if one fails, is lost or times out.
  std::function<void(const std::function<void(const Poll& poll)>&)> watched;
};

}  // namespace tutti::detail
