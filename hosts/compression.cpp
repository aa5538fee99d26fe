#include "hosts/compression.hpp"

#include <bit>

namespace tutti::detail {
namespace {

float expanded(std::uint16_t half) { return std::bit_cast<float>(std::uint32_t{half} << 16); }

}  // namespace

void compress(std::span<const float> values, std::uint16_t* to) {
  for (const float value : values) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    *to++ = (is_nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
}

void expand(const std::uint16_t* from, std::span<float> values) {
  for (float& value : values) value = expanded(*from++);
}

void expand_and_add(const std::uint16_t* from, std::span<float> totals) {
  for (float& total : totals) total += expanded(*from++);
}

}  // namespace tutti::detail
