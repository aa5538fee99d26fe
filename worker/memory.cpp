#include "worker/memory.hpp"

namespace tutti::detail {

std::byte* Memory::on_device(const BufferHandle& handle) {
  std::shared_ptr<void>& memory = held_[handle.id];
  if (!memory && handle.host.size != 0) memory = device_.allocate(handle.host.size);
  return static_cast<std::byte*>(memory.get());
}

void Memory::pin(const BufferHandle& pages) {
  if (!held_.contains(pages.id)) held_[pages.id] = device_.pin(pages.host.data, pages.host.size);
}

void Memory::read_now(void* to, const BufferHandle& handle) {
  const Entered entered(device_);
  device_.copy(to, address(handle), handle.host.size, Direction::to_cpu, Stream::compute);
  device_.wait([] {});
}

}  // namespace tutti::detail
