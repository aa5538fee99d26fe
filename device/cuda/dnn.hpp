// Convolution by cuDNN.
#pragma once

#include <memory>

#include "device/cuda/device.hpp"

struct cudnnContext;

namespace tutti::detail::cuda {

class Dnn {
 public:
  explicit Dnn(CudaDevice& device) : device_(device) {}

  // `plain` does the same work with generated kernels. It is the fallback if cuDNN is missing, if a
  // tensor is too large for it, or if none of its algorithms works.
  std::unique_ptr<Launch> prepare(const work::Convolution& work, std::unique_ptr<Launch> plain);

 private:
  class Convolution;

  struct Block {
    std::shared_ptr<void> memory;
    std::size_t bytes = 0;
  };
  cudnnContext* handle();
  // Scratch memory of at least this size. Throws Error if the GPU lacks it.
  Block block_of(std::size_t bytes);

  CudaDevice& device_;
  std::shared_ptr<cudnnContext> handle_;  // Made when first needed.
  Block block_;                     // The largest so far. Launches run in order, and share it.
  std::size_t expected_bytes_ = 0;  // The most that a prepared launch is likely to ask for.
};

}  // namespace tutti::detail::cuda
