// The elementwise kernels that run before and after an NCCL all-reduce, to give it what it lacks.
// Each reads buffer 0 and writes buffer 1.
#pragma once

#include "core/reduce_op.hpp"
#include "device/cuda/kernels/call.hpp"

namespace tutti::detail::cuda {

// Maps the bits of floats to integers of type `bits` that sort in the same order. A float is a sign
// and a magnitude, so flipping the magnitude's bits of the negative ones is enough, and the map is
// its own inverse. With `keep_nan`, every NaN becomes the integer that wins `reduce_op`, the
// largest or the least, and that maps back to a NaN.
KernelCall reorder(DType bits, std::int64_t count, ReduceOp reduce_op, bool keep_nan);
KernelCall divide(DType dtype, std::int64_t count, int ranks);
KernelCall to_bfloat16(std::int64_t count);  // From f32, rounding to the nearest even.
KernelCall from_bfloat16(std::int64_t count);

}  // namespace tutti::detail::cuda
