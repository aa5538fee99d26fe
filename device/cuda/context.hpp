// A GPU's primary context, and the ownership of the memory, streams and modules made in it.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "device/cuda/api.hpp"
#include "device/cuda/compiler.hpp"

namespace tutti::detail::cuda {

// Starts CUDA, and lists the GPUs. Throws Error if the driver is unusable.
std::vector<GpuInfo> list_gpus();

// The primary context is the one that every library in the process shares. It is retained and never
// released: the last release would reset it, under any library that uses it without retaining it.
class Context : public std::enable_shared_from_this<Context> {
 public:
  explicit Context(int index);
  ~Context();

  const std::string& name() const { return name_; }
  Target target() const { return target_; }  // What to compile for.
  std::size_t memory_bytes() const { return memory_bytes_; }

  // These make the context current on this thread, and undo that.
  void push() const;
  void pop() const noexcept;
  // Runs `action` with the context current, for destructors. It does nothing once the driver has
  // shut down, which may happen before a static object is destroyed.
  void while_current(const std::function<void()>& action) const noexcept;
  // Returns false in a forked child, which must leave its copies of all handles alone.
  bool is_ours() const;

  // Wraps a CUDA object in a handle that may be dropped on any thread and at any time. `release` is
  // put off until the next `collect`, for two reasons. Queued work may still use the object. And
  // releasing can wait for the whole GPU, and so for ever if a collective's peer is dead.
  template <class T, class Release>
  std::shared_ptr<T> own(T* object, Release release) {
    return {object, [self = shared_from_this(), release](T* dropped) {
              self->retire([release, dropped] { release(dropped); });
            }};
  }
  // Releases the objects that have been dropped. The context must be current, and all streams idle.
  void collect() noexcept;
  // Releases the objects that have been dropped, and from now on releases each as it is dropped.
  void close() noexcept;

 private:
  void retire(std::function<void()> release);

  int process_;
  CUcontext context_ = nullptr;
  std::string name_;
  Target target_{};
  std::size_t memory_bytes_ = 0;

  std::mutex mutex_;  // Guards the two below.
  std::vector<std::function<void()>> retired_;
  bool closed_ = false;
};

}  // namespace tutti::detail::cuda
