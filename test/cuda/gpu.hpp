// A GPU for one test, and vectors on it.
#pragma once

#include <memory>
#include <vector>

#include "device/gpus.hpp"

namespace tutti::test {

class Gpu {
 public:
  explicit Gpu(int index = 0, detail::GpuOptions options = {})
      : device_(detail::open_cuda_device(index, options)) {
    device_->enter();
  }
  Gpu(const Gpu&) = delete;
  ~Gpu() { device_->leave(); }

  detail::Device* operator->() const { return device_.get(); }
  detail::Device& operator*() const { return *device_; }

  // The memory lasts as long as this object.
  void* allocate(std::size_t bytes) { return blocks_.emplace_back(device_->allocate(bytes)).get(); }

  template <class T>
  T* upload(const std::vector<T>& values) {
    void* block = allocate(values.size() * sizeof(T));
    device_->copy(block, values.data(), values.size() * sizeof(T), detail::Direction::to_device,
                  detail::Stream::compute);
    device_->wait({});
    return static_cast<T*>(block);
  }

  template <class T>
  std::vector<T> download(const T* block, std::size_t count) {
    std::vector<T> values(count);
    device_->copy(values.data(), block, count * sizeof(T), detail::Direction::to_cpu,
                  detail::Stream::compute);
    device_->wait({});
    return values;
  }

  void run(const detail::Work& work, const std::vector<void*>& buffers) {
    device_->prepare(work)->run(buffers);
  }

 private:
  std::unique_ptr<detail::Device> device_;
  std::vector<std::shared_ptr<void>> blocks_;
};

}  // namespace tutti::test
