// The constants that a team's functions read. Each lies in shared memory once, and on each GPU
// once, however many functions have it, and goes with the last of those.
#pragma once

#include <unordered_map>

#include "master/memory/device_memory.hpp"

namespace tutti::detail {

class ConstantPool {
 public:
  struct Constant {
    Array value;  // The graph's own array, by whose address it is known.
    Block bytes;
    ResourceId id;
    std::string digest;

    BufferHandle handle() const {
      return {*id, {static_cast<std::byte*>(bytes.get()), bytes_of(value)}};
    }
  };

  std::shared_ptr<const Constant> add(const Array& value, DeviceMemory& memory);

 private:
  std::unordered_map<const void*, std::weak_ptr<const Constant>> known_;
  std::size_t sweep_at_ = 0;  // The size at which those that have gone are next dropped.
};

}  // namespace tutti::detail
