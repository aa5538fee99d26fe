// A fingerprint is a phrase that says what a host is about to do, such as "calls f on 3 rows".
// Before each command the hosts compare theirs (Cluster::agree), and an error quotes two that
// differ. Digests keep the phrase short however much data it stands for.
#pragma once

#include <cstdint>
#include <functional>
#include <iomanip>

#include "core/message.hpp"

namespace tutti::detail {

// Refers to a lambda that makes the phrase, and must not outlive it. A single host never calls the
// lambda, so it pays nothing for hashing or formatting.
class Fingerprint {
 public:
  template <class Describe>
  Fingerprint(const Describe& describe) : describe_(std::cref(describe)) {}
  std::string text() const { return describe_(); }

 private:
  std::function<std::string()> describe_;  // Holding a reference_wrapper, it never allocates.
};

inline std::uint64_t hash_of(const void* data, std::size_t bytes) {
  return std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
}

// Returns a short hash, such as "#0a1b2c3d".
inline std::string digest(const void* data, std::size_t bytes) {
  const std::uint64_t hash = hash_of(data, bytes);
  return cat('#', std::hex, std::setfill('0'), std::setw(8), static_cast<std::uint32_t>(hash));
}

// Stands for a list of any length, as in "'w' and 2 more #0a1b2c3d".
template <class Item, class Describe>
std::string summary(const std::vector<Item>& items, Describe describe) {
  if (items.size() < 2) return items.empty() ? "nothing" : describe(items[0]);
  std::string all;
  for (const Item& item : items) all += describe(item) + ", ";
  return cat(describe(items[0]), " and ", items.size() - 1, " more ",
             digest(all.data(), all.size()));
}

}  // namespace tutti::detail
