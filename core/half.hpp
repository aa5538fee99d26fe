// Conversions between f32 and the two 16-bit float formats, which are held as their raw bits. File
// readers and gradient compression use them. half.cpp keeps Eigen's types out of this header.
#pragma once

#include <cstdint>
#include <span>

namespace tutti::detail {

// Widens IEEE binary16, exactly. Every NaN becomes the default quiet NaN, with its sign.
void from_f16(const std::uint16_t* from, std::span<float> values);

// bfloat16 is the upper half of an f32: it has the same range, and 8 bits of precision.
// Rounds to the nearest, ties to even. A NaN keeps its sign and upper payload, and becomes quiet.
void to_bf16(std::span<const float> values, std::uint16_t* to);
void from_bf16(const std::uint16_t* from, std::span<float> values);  // Exact.
void add_from_bf16(const std::uint16_t* from, std::span<float> totals);

}  // namespace tutti::detail
