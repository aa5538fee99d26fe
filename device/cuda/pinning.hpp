// Page-locks (pins) CPU memory, so that copies to and from a GPU are fast and asynchronous.
//
// The driver locks whole pages, refuses a page that is locked already, and refuses a copy that is
// only partly inside one locked range. But blocks of the arena share pages, and devices share
// blocks. So one table for the whole process keeps the locked ranges, and copies are split at their
// ends.
#pragma once

#include <cstddef>
#include <memory>

#include "device/cuda/context.hpp"

namespace tutti::detail::cuda {

struct Pinning {
  std::shared_ptr<void> pin;  // Keeps the pages locked. Null if there are none, or on a refusal.
  CUresult refusal = CUDA_SUCCESS;
};
Pinning pin_pages(const std::shared_ptr<Context>& context, void* memory, std::size_t bytes);

// The longest start of a range of CPU memory that one copy may take: it lies either wholly inside
// one locked range or wholly outside all.
struct CopySegment {
  std::size_t bytes;
  std::shared_ptr<void> pin;  // Keeps the segment locked. Null if it is pageable.
};
CopySegment first_segment(const void* memory, std::size_t bytes);

}  // namespace tutti::detail::cuda
