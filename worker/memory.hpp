// Where the master's slabs lie on one rank's device.
#pragma once

#include <memory>
#include <unordered_map>

#include "device/device.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

class Memory {
 public:
  explicit Memory(Device& device) : device_(device), on_host_(device.is_host()) {}

  Device& device() const { return device_; }

  std::byte* address(const Slab& slab) {
    return on_host_ || slab.id == 0 ? slab.host.data : on_device(slab);
  }
  void pin(const Slab& pages);
  void forget(std::uint64_t id) { held_.erase(id); }

  // Copies a slab to the host and waits for that. For a task, so outside Device::enter.
  void read_now(void* to, const Slab& slab);

 private:
  std::byte* on_device(const Slab& slab);

  Device& device_;
  bool on_host_;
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
