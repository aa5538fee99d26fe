// All that the CPU device asks of oneDNN and Eigen.
#pragma once

#include "device/cpu/kernels.hpp"

namespace tutti::detail::cpu {

// For f32 or f64, and operands that are dense or the transposes of dense ones. Needs no scratch.
Multiply library_multiply(DType dtype);

// Sets how many threads the libraries may use when called from this one, and returns the old count.
int exchange_library_threads(int count) noexcept;

}  // namespace tutti::detail::cpu
