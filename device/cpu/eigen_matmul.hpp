// Matmul by Eigen, for processors whose vectors are too narrow for the kernels of simd/matmul.hpp.
#pragma once

#include "device/cpu/kernels.hpp"

namespace tutti::detail::cpu {

// The kernel for f32 or f64. Each operand must be dense, or the transpose of a dense matrix. The
// kernel does not use its scratch.
MatmulKernel find_eigen_matmul(DType dtype);

}  // namespace tutti::detail::cpu
