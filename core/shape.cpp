#include "core/shape.hpp"

#include "core/dtype.hpp"
#include "core/message.hpp"

namespace tutti::detail {

std::int64_t element_count(std::span<const std::int64_t> shape) {
  // Leaves room for 8-byte elements, and for adding up the sizes of many buffers.
  constexpr std::int64_t limit = std::int64_t{1} << 56;
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("the shape ", Shape(shape.begin(), shape.end()), " has a negative extent");
    empty = empty || extent == 0;
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count) || count > limit) {
      fail("the shape ", Shape(shape.begin(), shape.end()),
           " is too large: its size overflows what memory can address");
    }
  }
  return empty ? 0 : count;
}

std::size_t byte_count(DType dtype, std::span<const std::int64_t> shape) {
  return static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

AxisSplit around(const Shape& shape, int first, int last) {
  const std::span all(shape);
  return {element_count(all.first(first)), element_count(all.subspan(first, last + 1 - first)),
          element_count(all.subspan(last + 1))};
}

}  // namespace tutti::detail
