// Page-locked host memory. The driver locks whole pages, refuses a page that is locked already, and
// refuses a copy that is only partly inside one locked range. Blocks of the arena share pages, and
// devices share blocks, so one table for the process keeps the ranges.
#pragma once

#include <cstddef>
#include <memory>

#include "device/cuda/context.hpp"

namespace tutti::detail::cuda {

struct Pinning {
  std::shared_ptr<void> pin;  // Keeps the pages locked. Null if there are none, or on a refusal.
  CUresult refusal = CUDA_SUCCESS;
};
Pinning pin_pages(const std::shared_ptr<Context>& context, void* host, std::size_t bytes);

// As much of the start of a host range as one copy may take.
struct HostRun {
  std::size_t bytes;
  std::shared_ptr<void> pin;  // Keeps it locked. Null if it is pageable.
};
HostRun first_run(const void* host, std::size_t bytes);

}  // namespace tutti::detail::cuda
