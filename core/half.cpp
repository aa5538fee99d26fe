#include "core/half.hpp"

#include <Eigen/Core>
#include <bit>
#include <cmath>

namespace tutti::detail {
namespace {

// Eigen 3.4 widens a bfloat16 through memory, which takes three times as long as this shift.
float widened_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

}  // namespace

void from_f16(const std::uint16_t* from, std::span<float> values) {
  for (float& value : values) {
    value = static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(*from++));
    if (std::isnan(value)) value = std::copysign(NAN, value);
  }
}

void to_bf16(std::span<const float> values, std::uint16_t* to) {
  for (const float value : values) {
    // Eigen would drop the payload of a NaN, which the GPU kernel in collectives/nccl keeps.
    constexpr std::uint16_t quiet = 0x40;
    *to++ = std::isnan(value) ? std::bit_cast<std::uint32_t>(value) >> 16 | quiet
                              : Eigen::numext::bit_cast<std::uint16_t>(Eigen::bfloat16(value));
  }
}

void from_bf16(const std::uint16_t* from, std::span<float> values) {
  for (float& value : values) value = widened_bf16(*from++);
}

void add_from_bf16(const std::uint16_t* from, std::span<float> totals) {
  for (float& total : totals) total += widened_bf16(*from++);
}

}  // namespace tutti::detail
