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

void Device::copy_rows(std::byte* to, const std::byte* from, std::span<const RowRun> runs,
                       std::size_t row_bytes) {
  for (const RowRun& run : runs) {
    copy(to + run.to * row_bytes, from + run.from * row_bytes, run.count * row_bytes,
         Direction::on_device, Stream::compute);
  }
}

}  // namespace tutti::detail
