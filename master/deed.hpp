// A deed says what a host is about to do, so that the hosts can compare, and an error can quote it.
// These keep one short.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tutti::detail {

std::uint64_t hash_of(const void* data, std::size_t bytes);
std::string digest(const void* data, std::size_t bytes);     // "#0a1b2c3d"
std::string summary(const std::vector<std::string>& items);  // "'w' and 2 more #0a1b2c3d"

}  // namespace tutti::detail
