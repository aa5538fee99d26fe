// f32 convolution, by cuDNN.
#pragma once

#include <memory>

#include "device/cuda/device.hpp"

struct cudnnContext;

namespace tutti::detail::cuda {

class Dnn {
 public:
  explicit Dnn(CudaDevice& device) : device_(device) {}

  // `plain` does the same work with generated kernels, and takes over where cuDNN cannot: it has no
  // channels-last f64, no empty or huge tensors, and no algorithm for some shapes. Throws Error if
  // cuDNN is needed and missing.
  std::unique_ptr<Launch> prepare(const work::Convolution& work, std::unique_ptr<Launch> plain);

 private:
  CudaDevice& device_;
  std::shared_ptr<cudnnContext> handle_;  // Made when first needed.
  // Launches run in order, so they share the largest block so far. Each keeps the one that it was
  // given, whose address may be in a recording.
  std::shared_ptr<void> block_;
  std::size_t block_bytes_ = 0;
};

}  // namespace tutti::detail::cuda
