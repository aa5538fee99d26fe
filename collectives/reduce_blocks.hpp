// The arithmetic of a reduction across ranks.
#pragma once

#include <span>

#include "core/reduce_op.hpp"

namespace tutti::detail {

// Folds `terms` in order, element by element, into each of `totals`, which may be among the terms.
// A sum of floats is then divided by `divisor`.
void reduce_blocks(std::span<const void* const> terms, std::span<void* const> totals,
                   std::int64_t count, DType dtype, ReduceOp op, int divisor);

}  // namespace tutti::detail
