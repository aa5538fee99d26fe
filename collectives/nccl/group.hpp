// What the NCCL communicator, which lives in the CUDA plugin, needs to know of its ranks.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace tutti::detail {

struct NcclGroup {
  int rank;
  int size;
  std::function<void(std::span<std::byte>)> broadcast;  // A few host bytes, from rank 0.
  std::function<void()> check;                          // Throws if a rank failed or was lost.
};

}  // namespace tutti::detail
