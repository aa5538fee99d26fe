// Where the master's buffers lie on one rank's device.
#pragma once

#include <memory>
#include <unordered_map>

#include "device/device.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

class Memory {
 public:
  explicit Memory(Device& device) : device_(device), on_cpu_(device.is_cpu()) {}

  Device& device() const { return device_; }

  std::byte* address(const BufferHandle& handle) {
    return on_cpu_ || handle.id == 0 ? handle.host.data : on_device(handle);
  }
  void pin(const BufferHandle& pages);
  void forget(std::uint64_t id) { held_.erase(id); }

  // Copies a buffer to the host and waits for that. For a task, so outside Device::enter.
  void read_now(void* to, const BufferHandle& handle);

 private:
  std::byte* on_device(const BufferHandle& handle);

  Device& device_;
  bool on_cpu_;
  std::unordered_map<std::uint64_t, std::shared_ptr<void>> held_;
};

// Device::enter and Device::leave, for a scope.
class Entered {
 public:
  explicit Entered(Device& device) : device_(device) { device.enter(); }
  Entered(const Entered&) = delete;
  ~Entered() { device_.leave(); }

 private:
  Device& device_;
};

}  // namespace tutti::detail
