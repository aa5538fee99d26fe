// Conversions between f32 and bf16 that loops can inline and vectorise. bf16 is the upper half of
// an f32. half.cpp has the conversions of the public Half.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

namespace tutti::detail {

[[gnu::always_inline]] inline float from_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

// Rounds to the nearest, ties to even. A NaN keeps its sign and upper payload, and becomes quiet.
[[gnu::always_inline]] inline std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return (is_nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

void to_bf16(std::span<const float> values, std::uint16_t* to);
void from_bf16(const std::uint16_t* from, std::span<float> values);
void add_from_bf16(const std::uint16_t* from, std::span<float> totals);

}  // namespace tutti::detail
