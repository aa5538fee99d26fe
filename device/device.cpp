#include "device/device.hpp"

#include "core/storage.hpp"

namespace tutti::detail {

std::shared_ptr<void> Device::allocate(std::size_t bytes) { return detail::allocate(bytes); }

void Device::copy(void* to, const void* from, std::size_t bytes, Direction /*direction*/,
                  Lane /*lane*/) {
  copy_bytes(to, from, bytes);
}

}  // namespace tutti::detail
