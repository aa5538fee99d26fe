// What the launches of one CPU device share, and the `prepare` for each kind of Work. A `prepare`
// chooses a kernel for the shapes, reserves its scratch, and returns a Launch that runs it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/storage.hpp"
#include "device/cpu/kernels.hpp"
#include "device/device.hpp"

namespace tutti::detail::cpu {

using Buffers = std::span<void* const>;

// Temporary memory for kernels. Launches run one at a time, so one block serves them all and stays
// in the cache. Nothing in it survives from one launch to the next.
class Scratch {
 public:
  // Called while preparing. The block may move, so a launch must ask for `data` each time it runs.
  void reserve(std::size_t bytes) {
    if (bytes <= size_) return;
    block_ = allocate(bytes);
    size_ = bytes;
  }
  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(block_.get());
  }

 private:
  std::shared_ptr<void> block_;
  std::size_t size_ = 0;
};

// The state of a device. It outlives the device's launches, which may keep references to it.
struct Context {
  const Kernels& kernels;
  const MicroBatch& micro_batch;
  Scratch scratch{};
  Scratch staging{};  // For a launch that runs other launches, which use `scratch`.
};

inline std::unique_ptr<Launch> empty_launch() {
  return launch_of([](Buffers) {});
}

// elementwise.cpp
std::unique_ptr<Launch> prepare(const work::Elementwise& work, Context& context);
std::unique_ptr<Launch> prepare(const work::LstmCell& work, Context& context);
// line_programs.cpp: the elementwise programs of rows, and those with sums for each outer index.
std::unique_ptr<Launch> prepare_rows(const work::Elementwise& work, Context& context);
std::unique_ptr<Launch> prepare_slabs(const work::Elementwise& work, Context& context);
// attention.cpp
std::unique_ptr<Launch> prepare(const work::Attention& work, Context& context);
// matmul.cpp
MatmulKernel choose_matmul(DType dtype, Context& context);  // Its scratch is `context.scratch`.
std::unique_ptr<Launch> prepare(const work::Matmul& work, Context& context);
// onednn_matmul.cpp: for f32, and for bf16. Each returns null where oneDNN is not the faster.
MatmulKernel find_onednn_sgemm(const work::Matmul& work);
std::unique_ptr<Launch> prepare_with_onednn(const work::Matmul& work, Context& context);
// linear_algebra.cpp
std::unique_ptr<Launch> prepare(const work::LinearAlgebra& work, Context& context);
// reductions.cpp
std::unique_ptr<Launch> prepare(const work::Reduction& work, Context& context);
std::unique_ptr<Launch> prepare(const work::Cumsum& work, Context& context);
std::unique_ptr<Launch> prepare(const work::TopIndices& work, Context& context);
std::unique_ptr<Launch> prepare(const work::LogSoftmax& work, Context& context);
std::unique_ptr<Launch> prepare(const work::LinearScan& work, Context& context);
// sorting.cpp
std::unique_ptr<Launch> prepare(const work::Argsort& work, Context& context);
// indexing.cpp
std::unique_ptr<Launch> prepare(const work::Copy& work, Context& context);
std::unique_ptr<Launch> prepare(const work::Concat& work, Context& context);
std::unique_ptr<Launch> prepare(const work::Take& work, Context& context);
std::unique_ptr<Launch> prepare(const work::ScatterAdd& work, Context& context);
// convolution.cpp
std::unique_ptr<Launch> prepare(const work::Convolution& work, Context& context);
// pooling.cpp
std::unique_ptr<Launch> prepare(const work::Pooling& work, Context& context);
// generators.cpp
std::unique_ptr<Launch> prepare(const work::Iota& work, Context& context);
std::unique_ptr<Launch> prepare(const work::Uniform& work, Context& context);

}  // namespace tutti::detail::cpu
