// A bf16 matmul that adds a bias as its epilogue, by cuBLASLt.
#pragma once

#include <memory>
#include <span>

#include "device/cuda/api.hpp"
#include "ir/work.hpp"

namespace tutti::detail::cuda {

class BiasedMatmul {
 public:
  struct Resources {
    cublasHandle_t handle;
    CUstream stream;
    void* workspace;
    std::size_t workspace_bytes;
  };
  BiasedMatmul(const work::Matmul& work, const Resources& resources);

  // Queues nothing, and returns the reason, if cuBLASLt declines. The buffers are those of the
  // work.
  cublasStatus_t run(std::span<void* const> buffers);

 private:
  Resources resources_;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  std::array<std::shared_ptr<cublasLtMatrixLayoutOpaque_t>, 3> layouts_;  // Of b, a and the result.
  cublasLtMatmulHeuristicResult_t choice_{};
  cublasStatus_t status_ = CUBLAS_STATUS_SUCCESS;
};

}  // namespace tutti::detail::cuda
