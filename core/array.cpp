#include "tutti/array.hpp"

#include <algorithm>

#include "core/interruption.hpp"
#include "core/message.hpp"
#include "core/shape.hpp"
#include "core/storage.hpp"

namespace tutti {

using namespace detail;

void* Array::data(DType expected) const {
  if (expected != dtype_) {
    fail("the array holds ", dtype_, ", not ", expected, "; ask for that type, or use astype");
  }
  return data_of(*this);
}

Number Array::only_element() const {
  if (size_ != 1) fail("item needs an array of one element, not of shape ", shape_);
  return load(dtype_, data_of(*this), 0);
}

Array Array::slice(std::int64_t begin, std::int64_t end) const {
  if (shape_.empty()) fail("slice: a scalar has no rows");
  if (begin < 0 || begin > end || end > shape_[0]) {
    fail("slice: the rows [", begin, ", ", end, ") are not within an array of shape ", shape_);
  }
  Shape shape = shape_;
  shape[0] = end - begin;
  std::byte* first = data_of(*this) + static_cast<std::size_t>(begin) * row_bytes(dtype_, shape_);
  return wrap(dtype_, std::move(shape), {data_, first}, shared_);
}

Array Array::reshape(Shape shape) const {
  if (std::ranges::count(shape, -1) > 1) fail("reshape: only one extent of ", shape, " may be -1");
  Shape resolved = shape;
  if (const auto open = std::ranges::find(resolved, -1); open != resolved.end()) {
    *open = 1;
    const std::int64_t rest = element_count(resolved);
    *open = rest == 0 ? 0 : size_ / rest;
  }
  if (element_count(resolved) != size_) {
    fail(counted(size_, "element"), " cannot have the shape ", shape);
  }
  return wrap(dtype_, std::move(resolved), data_, shared_);
}

Array Array::copy() const { return astype(dtype_); }

Array Array::astype(DType dtype) const {
  Array result = uninitialized(dtype, shape_);
  with_any_type(dtype_, [&]<class From>(From) {
    with_any_type(dtype, [&]<class To>(To) {
      const From* from = values<From>().data();
      To* to = result.values<To>().data();
      in_interruptible_runs(size_, [&](std::int64_t first, std::int64_t length) {
        if constexpr (std::is_same_v<From, To>) {
          std::copy_n(from + first, length, to + first);
        } else {
          std::transform(from + first, from + first + length, to + first,
                         [](From value) { return convert<To>(value); });
        }
      });
    });
  });
  return result;
}

Array zeros(DType dtype, Shape shape) {
  Array result = uninitialized(dtype, std::move(shape));
  std::memset(data_of(result), 0, bytes_of(result));
  return result;
}

Array from_memory(DType dtype, Shape shape, std::shared_ptr<void> data) {
  if (byte_count(dtype, shape) == 0) return zeros(dtype, std::move(shape));
  if (data == nullptr) fail("from_memory: the data for ", dtype, shape, " is null");
  if (reinterpret_cast<std::uintptr_t>(data.get()) % size_of(dtype) != 0)
    fail("from_memory: the data for ", dtype, " must be aligned to ", size_of(dtype), " bytes");
  return wrap(dtype, std::move(shape), std::move(data));
}

}  // namespace tutti
