// f32 in 16 bits, as bfloat16: the whole range, so that nothing overflows, and 8 bits of precision.
#pragma once

#include <cstdint>
#include <span>

namespace tutti::detail {

void compress(std::span<const float> values, std::uint16_t* to);  // Rounds to nearest even.
void expand(const std::uint16_t* from, std::span<float> values);
void expand_and_add(const std::uint16_t* from, std::span<float> totals);

}  // namespace tutti::detail
