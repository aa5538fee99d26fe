// The kernels that go before and after NCCL's calls. Each reads buffer 0 and writes buffer 1.
#pragma once

#include "core/reduce_op.hpp"
#include "device/cuda/kernels/call.hpp"

namespace tutti::detail::cuda {

// Maps the bits of floats to integers in the same order, and, being its own inverse, back. Every
// NaN becomes `winner`, the largest or least integer, which maps back to a NaN.
KernelCall reorder(DType bits, std::int64_t count, ReduceOp reduce_op, bool keep_nan);
KernelCall divide(DType dtype, std::int64_t count, int ranks);
KernelCall to_bfloat16(std::int64_t count);  // From f32, to the nearest even.
KernelCall from_bfloat16(std::int64_t count);

}  // namespace tutti::detail::cuda
