// Products of floats, by cuBLAS.
#pragma once

#include <memory>

#include "device/cuda/device.hpp"

namespace tutti::detail::cuda {

class Blas {
 public:
  explicit Blas(CudaDevice& device);

  // Not integers, and nothing empty: cuBLAS may leave the output of an empty sum unwritten.
  static bool serves(const work::Matmul& work);
  std::unique_ptr<Launch> prepare(const work::Matmul& work);

 private:
  CudaDevice& device_;
  std::shared_ptr<void> workspace_;
  std::shared_ptr<cublasContext> handle_;
};

}  // namespace tutti::detail::cuda
