// What the launches of one CPU device share, and where each kind of work is prepared.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "core/storage.hpp"
#include "device/cpu/kernels.hpp"
#include "device/device.hpp"

namespace tutti::detail::cpu {

using Buffers = std::span<void* const>;

// Launches run one at a time, so one block serves them all and stays in the cache.
class Scratch {
 public:
  // For `prepare`. The block may move, so a launch asks for `data` each time it runs.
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

struct Context {
  const Kernels& kernels;
  const MicroBatch& micro_batch;
  Scratch scratch;
};

template <class Body>
std::unique_ptr<Launch> launch_of(Body body) {
  struct Call final : Launch {
    explicit Call(Body&& moved) : body(std::move(moved)) {}
    void run(Buffers buffers) override { body(buffers); }
    Body body;
  };
  return std::make_unique<Call>(std::move(body));
}

inline std::unique_ptr<Launch> empty_launch() {
  return launch_of([](Buffers) {});
}

// elementwise.cpp
std::unique_ptr<Launch> prepare(const work::Elementwise& work, Context& context);
std::unique_ptr<Launch> prepare(const work::LstmCell& work, Context& context);
// matmul.cpp
std::unique_ptr<Launch> prepare(const work::Matmul& work, Context& context);
// reductions.cpp
std::unique_ptr<Launch> prepare(const work::Reduction& work, Context& context);
std::unique_ptr<Launch> prepare(const work::Scan& work, Context& context);
std::unique_ptr<Launch> prepare(const work::TopIndices& work, Context& context);
std::unique_ptr<Launch> prepare(const work::LogSoftmax& work, Context& context);
// indexing.cpp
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
