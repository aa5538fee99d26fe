#include "core/half.hpp"

#include <Eigen/Core>
#include <cmath>

#include "tutti/array.hpp"

namespace tutti {

template <DType format>
Half<format>::Half(float value)
    : bits(format == DType::bf16 ? detail::to_bf16(value)
                                 : Eigen::numext::bit_cast<std::uint16_t>(Eigen::half(value))) {}

template <DType format>
Half<format>::operator float() const {
  if (format == DType::bf16) return detail::from_bf16(bits);
  const auto value = static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(bits));
  return std::isnan(value) ? std::copysign(NAN, value) : value;  // Never a signalling one.
}

template struct Half<DType::bf16>;
template struct Half<DType::f16>;

namespace detail {

void to_bf16(std::span<const float> values, std::uint16_t* to) {
  for (const float value : values) *to++ = to_bf16(value);
}

void from_bf16(const std::uint16_t* from, std::span<float> values) {
  for (float& value : values) value = from_bf16(*from++);
}

void add_from_bf16(const std::uint16_t* from, std::span<float> totals) {
  for (float& total : totals) total += from_bf16(*from++);
}

}  // namespace detail
}  // namespace tutti
