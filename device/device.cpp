#include "device/device.hpp"

#include "core/interruption.hpp"
#include "core/storage.hpp"

namespace tutti::detail {

std::shared_ptr<void> Device::allocate(std::size_t bytes) { return detail::allocate(bytes); }

void Device::copy(void* to, const void* from, std::size_t bytes, Direction /*direction*/,
                  Stream /*stream*/) {
  const auto copy_run = [&](std::int64_t first, std::int64_t length) {
    copy_bytes(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first,
               length);
  };
  in_interruptible_runs(static_cast<std::int64_t>(bytes), copy_run);
}

}  // namespace tutti::detail
