#include "worker/memory.hpp"

namespace tutti::detail {

std::byte* Memory::on_device(const Slab& slab) {
  std::shared_ptr<void>& memory = held_[slab.id];
  if (!memory && slab.host.size != 0) memory = device_.allocate(slab.host.size);
  return static_cast<std::byte*>(memory.get());
}

void Memory::pin(const Slab& pages) {
  if (!held_.contains(pages.id)) held_[pages.id] = device_.pin(pages.host.data, pages.host.size);
}

void Memory::read_now(void* to, const Slab& slab) {
  const Entered entered(device_);
  device_.copy(to, address(slab), slab.host.size, Direction::to_host, Lane::compute);
  device_.wait([] {});
}

}  // namespace tutti::detail
