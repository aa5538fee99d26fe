#include "master/deed.hpp"

#include <iomanip>

#include "core/message.hpp"

namespace tutti::detail {

std::uint64_t hash_of(const void* data, std::size_t bytes) {
  return std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
}

std::string digest(const void* data, std::size_t bytes) {
  const std::uint64_t hash = hash_of(data, bytes);
  return cat('#', std::hex, std::setfill('0'), std::setw(8), static_cast<std::uint32_t>(hash));
}

std::string summary(const std::vector<std::string>& items) {
  if (items.size() < 2) return items.empty() ? "nothing" : items[0];
  const std::string all = cat(items);
  return cat(items[0], " and ", items.size() - 1, " more ", digest(all.data(), all.size()));
}

}  // namespace tutti::detail
