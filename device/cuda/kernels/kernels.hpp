// The generators of CUDA kernels. For each kind of Work, `kernels_for` returns the kernels that
// carry it out, in the order of their launch. Empty work needs none.
#pragma once

#include "core/message.hpp"
#include "device/cuda/kernels/call.hpp"
#include "ir/work.hpp"

namespace tutti::detail::cuda {

// elementwise.cpp
KernelCalls kernels_for(const work::Elementwise& work);
// Adds a kernel that sums along the middle axis of `parts`, into the buffers from `output` on. The
// last call leaves so many arrays of that shape in scratch memory, `stride_of_parts` elements
// apart.
void add_sums_of_parts(KernelCalls& calls, AxisSplit parts, int output, int sums = 1,
                       DType dtype = DType::f32);
std::int64_t stride_of_parts(AxisSplit parts);

// rows.cpp. The program has elements, and is coalesced.
KernelCalls rows_kernels(const work::Elementwise& program);

// multi_tensor.cpp. See Device::prepare_together.
KernelCalls multi_tensor_kernels(std::span<const work::Elementwise> works, int arch);

// reductions.cpp
KernelCalls kernels_for(const work::Reduction& work);
KernelCalls kernels_for(const work::Cumsum& work);
KernelCalls kernels_for(const work::LinearScan& work);
KernelCalls kernels_for(const work::TopIndices& work);
KernelCalls kernels_for(const work::LogSoftmax& work);

// images.cpp
KernelCalls kernels_for(const work::Convolution& work);
KernelCalls kernels_for(const work::Pooling& work);

// depthwise.cpp
bool suits_depthwise(const work::Convolution& work);  // Whether these serve it, and not cuDNN.
KernelCalls depthwise_kernels(const work::Convolution& work);  // The batch is not empty.

// indexing.cpp. `subject` is the number by which a Fault names the work.
KernelCalls kernels_for(const work::Take& work, std::int64_t subject);
KernelCalls kernels_for(const work::ScatterAdd& work, std::int64_t subject, bool deterministic);

// attention.cpp
KernelCalls kernels_for(const work::Attention& work);

// lstm.cpp
KernelCalls kernels_for(const work::LstmCell& work);

// sorting.cpp
KernelCalls kernels_for(const work::Argsort& work);

// simple.cpp
KernelCalls kernels_for(const work::Iota& work);
KernelCalls kernels_for(const work::Uniform& work);
KernelCalls kernels_for(const work::Concat& work);
KernelCalls kernels_for(const work::Matmul& work);  // For what cuBLAS does not take.
inline KernelCalls kernels_for(const work::Copy& /*work*/) { broken_invariant(); }
KernelCalls zero_fill(DType dtype, int buffer, std::int64_t count);
// Returns a kernel that copies `count` rows of `width` units from buffer 0 to buffer 1. Scratch
// memory has two i64 for each row: its numbers in the two buffers.
KernelCall row_copier(DType unit, std::int64_t count, std::int64_t width);
// Returns the kernel that writes its last three arguments to the device's MicroBatch.
KernelCall micro_batch_setter();

}  // namespace tutti::detail::cuda
