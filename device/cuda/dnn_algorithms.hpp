// Lists the algorithms that cuDNN's graph API offers for one pass of one convolution, for dnn.cpp
// to try.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "device/cuda/dnn_api.hpp"
#include "ir/work.hpp"

namespace tutti::detail::cuda {

// cuDNN wants the weights in the same layout as the images. It is fastest with both channels-last,
// but in f64 it has every pass only with both channels-first.
inline bool runs_channels_last(const work::Convolution& work) { return work.dtype != DType::f64; }

inline constexpr std::size_t operand_alignment = 16;  // cuDNN's kernels load whole vectors.

struct ConvolutionAlgorithm {
  std::size_t workspace_bytes;
  // Takes the buffers in the order of work::Convolution, and in cuDNN's layout.
  std::function<cudnnStatus_t(const std::array<void*, 3>& buffers, void* workspace)> run;
};

// Returns the algorithms, best first by cuDNN's heuristics. A choice by timing would differ from
// run to run. Any of them may still fail when it is run.
std::vector<ConvolutionAlgorithm> algorithms_for(const work::Convolution& work,
                                                 cudnnHandle_t handle, const GpuOptions& options);

}  // namespace tutti::detail::cuda
