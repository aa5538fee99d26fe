// Matmuls of floats, by cuBLAS. CudaDevice::prepare sends all others to a generated kernel.
#pragma once

#include <memory>

#include "device/cuda/device.hpp"

namespace tutti::detail::cuda {

class Blas {
 public:
  explicit Blas(CudaDevice& device);

  // cuBLAS gets no integers, and no matmul with an empty extent, whose output it may leave
  // unwritten.
  static bool serves(const work::Matmul& work);
  std::unique_ptr<Launch> prepare(const work::Matmul& work);

 private:
  std::unique_ptr<Launch> prepare_biased(work::Matmul work);

  CudaDevice& device_;
  std::shared_ptr<void> workspace_;
  std::shared_ptr<cublasContext> handle_;
};

}  // namespace tutti::detail::cuda
