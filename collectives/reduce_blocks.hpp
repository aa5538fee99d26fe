// The arithmetic of an all-reduce on the CPU, shared by the reductions within and between hosts.
#pragma once

#include <span>

#include "core/reduce_op.hpp"

namespace tutti::detail {

// Reduces the buffers of `terms` element by element, from first to last, and writes the result to
// every buffer of `totals`. A total may be one of the terms. A sum of floats is divided by
// `divisor`.
void reduce_blocks(std::span<const void* const> terms, std::span<void* const> totals,
                   std::int64_t count, DType dtype, ReduceOp op, int divisor);

}  // namespace tutti::detail
