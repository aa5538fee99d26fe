#include "master/memory/constant_pool.hpp"

#include "master/cluster/fingerprint.hpp"

namespace tutti::detail {

std::shared_ptr<const ConstantPool::Constant> ConstantPool::add(const Array& value,
                                                                DeviceMemory& memory) {
  if (known_.size() >= sweep_at_) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * known_.size() + 64;
  }
  std::weak_ptr<const Constant>& entry = known_[data_of(value)];
  if (auto found = entry.lock()) return found;
  const Block bytes = Arena::instance().allocate(bytes_of(value));
  copy_bytes(bytes.get(), data_of(value), bytes_of(value));
  const auto made = std::make_shared<const Constant>(
      Constant{value, bytes, memory.issue_id(), digest(bytes.get(), bytes_of(value))});
  entry = made;
  return made;
}

}  // namespace tutti::detail
