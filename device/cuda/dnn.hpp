// Convolutions by cuDNN. This part chooses among the algorithms that dnn_algorithms.hpp lists,
// converts layouts, and provides the workspace.
#pragma once

#include <memory>

#include "device/cuda/device.hpp"

struct cudnnContext;

namespace tutti::detail::cuda {

class Dnn {
 public:
  explicit Dnn(CudaDevice& device) : device_(device) {}

  using Preparer = std::function<std::unique_ptr<Launch>()>;

  // `plain` does the same work with generated kernels. It is the fallback if cuDNN is missing, if a
  // tensor is too large for it, or if none of its algorithms works.
  std::unique_ptr<Launch> prepare(const work::Convolution& work, const Preparer& plain);

 private:
  class Convolution;

  struct Block {
    std::shared_ptr<void> memory;
    std::size_t bytes = 0;
  };
  cudnnContext* handle();
  // Returns scratch memory of at least this size. Throws Error if the GPU lacks it.
  Block block_of(std::size_t bytes);

  CudaDevice& device_;
  std::shared_ptr<cudnnContext> handle_;  // Made when first needed.
  // The largest block so far. Launches run in order, so they share it.
  Block block_;
  std::size_t expected_bytes_ = 0;  // The most that a prepared launch is likely to ask for.
};

}  // namespace tutti::detail::cuda
