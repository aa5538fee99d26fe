// Arithmetic on shapes whose extents are all known: sizes, strides, and even splits of rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tutti/array.hpp"

namespace tutti::detail {

inline constexpr std::size_t max_axes = 16;
// Buffers start on cache lines, so no two ranks write to one line and vectors never straddle two.
inline constexpr std::size_t alignment = 64;

constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

// These throw Error for a negative extent, or a size that cannot be addressed.
std::int64_t element_count(std::span<const std::int64_t> shape);
std::size_t byte_count(DType dtype, std::span<const std::int64_t> shape);

// Returns the bytes of one row, which is one index of the first axis.
inline std::size_t row_bytes(DType dtype, std::span<const std::int64_t> shape) {
  return byte_count(dtype, shape.subspan(1));
}

Shape dense_strides(const Shape& shape);  // Row-major, and in elements.

// A shape flattened to [outer, length, inner], where `length` covers the axes from `first` to
// `last`. For example, [2, 3, 4, 5] around axis 2 is [6, 4, 5].
struct AxisSplit {
  std::int64_t outer, length, inner;
};
AxisSplit around(const Shape& shape, int first, int last);
inline AxisSplit around(const Shape& shape, int axis) { return around(shape, axis, axis); }

// A range of rows or elements.
struct Share {
  std::int64_t first, count;
};
// Splits `total` rows in order into `parts` shares, and returns share `index`. The first shares
// take the spare rows: 10 rows in 3 parts give 4, 3 and 3.
constexpr Share share_of(std::int64_t total, std::int64_t parts, std::int64_t index) {
  const std::int64_t each = total / parts;
  const std::int64_t spare = total % parts;
  return {index * each + std::min(index, spare), each + (index < spare ? 1 : 0)};
}

}  // namespace tutti::detail
