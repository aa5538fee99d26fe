// Arrays are values in CPU memory: what a call takes and returns, and what files hold. They have no
// arithmetic. To compute, build an Expr (expr.hpp) and call a Function.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/detail.hpp"
#include "tutti/error.hpp"

#pragma GCC visibility push(default)
namespace tutti {

// The type of an element. Arithmetic on the two half-precision floats is done in f32.
enum class DType { boolean, u8, i32, i64, f32, f64, bf16, f16 };

// The elements of those two. Making one rounds to the nearest, with ties to even.
template <DType format>
struct Half {
  Half() = default;
  explicit Half(float value);
  operator float() const;

  std::uint16_t bits;
};
using BFloat16 = Half<DType::bf16>;  // The range of f32, with 8 bits of precision.
using Float16 = Half<DType::f16>;    // IEEE's binary16: up to 65,504, with 11 bits.
extern template struct Half<DType::bf16>;
extern template struct Half<DType::f16>;

// The extent of each axis, outermost first. A scalar's shape is empty.
using Shape = std::vector<std::int64_t>;

// Returns the dtype whose elements are of type T.
template <class T>
constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  constexpr bool is_signed_integer = std::is_integral_v<U> && std::is_signed_v<U>;
  if constexpr (std::is_same_v<U, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<U, std::uint8_t>) {
    return DType::u8;
  } else if constexpr (is_signed_integer && sizeof(U) == 4) {
    return DType::i32;
  } else if constexpr (is_signed_integer && sizeof(U) == 8) {
    return DType::i64;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::f16;
  } else {
    static_assert(std::is_same_v<U, double>,
                  "elements are bool, uint8_t, int32_t, int64_t, float, double or a Half");
    return DType::f64;
  }
}

// A span that keeps its array alive, so that `for (float v : f({x})[0].values<float>())` is safe.
template <class T>
class Values : public std::span<T> {
 private:
  friend class Array;
  Values(T* data, std::size_t size, std::shared_ptr<const void> owner)
      : std::span<T>(data, size), owner_(std::move(owner)) {}

  std::shared_ptr<const void> owner_;
};

// A dense row-major array. Copies are cheap and refer to the same elements.
class Array {
 public:
  Array() = default;  // Makes an f32 array of shape [0].

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::int64_t size() const { return size_; }  // Counts elements, not bytes.

  // Returns the elements. Throws Error if T is not the dtype.
  template <class T>
  Values<T> values() {
    return {static_cast<T*>(data(dtype_of<T>())), static_cast<std::size_t>(size_), data_};
  }
  template <class T>
  Values<const T> values() const {
    return {static_cast<const T*>(data(dtype_of<T>())), static_cast<std::size_t>(size_), data_};
  }

  // Returns the only element, converted to T.
  template <class T>
  T item() const {
    const detail::Number number = only_element();
    return number.is_integer ? static_cast<T>(number.integer) : static_cast<T>(number.real);
  }

  Array slice(std::int64_t begin, std::int64_t end) const;  // Returns a view of these rows.
  Array reshape(Shape shape) const;                         // Returns a view. One extent may be -1.
  Array copy() const;                                       // The copy is in ordinary memory.
  Array astype(DType dtype) const;                          // Copies, converting as `cast` does.

  // Returns whether the array is in shared memory, where workers read it in place. See Team::data.
  bool is_shared() const { return shared_; }
  bool is_mapped() const { return mapped_; }  // Whether it lies in a file. See map_npy.

 private:
  friend struct detail::Access;
  void* data(DType expected) const;
  detail::Number only_element() const;

  DType dtype_ = DType::f32;
  bool shared_ = false;
  bool mapped_ = false;
  std::int64_t size_ = 0;
  Shape shape_{0};
  std::shared_ptr<void> data_;
};

// Makes an array of zeros, in ordinary memory.
Array zeros(DType dtype, Shape shape);
template <class T>
Array zeros(Shape shape) {
  return zeros(dtype_of<T>(), std::move(shape));
}

// Makes an array over row-major elements that exist already, without copying them. The array and
// its copies share the ownership of `data`.
Array from_memory(DType dtype, Shape shape, std::shared_ptr<void> data);

// The same over a buffer of your own, which must outlive them. One extent may be -1.
template <class T>
Array from_memory(Shape shape, std::span<T> elements) {
  const std::shared_ptr<void> borrowed(std::shared_ptr<void>(), elements.data());
  return from_memory(dtype_of<T>(), {std::ssize(elements)}, borrowed).reshape(std::move(shape));
}

// Makes an array of ones, in ordinary memory.
template <class T>
Array ones(Shape shape) {
  Array result = zeros<T>(std::move(shape));
  for (T& element : result.values<T>()) element = T{1};
  return result;
}

// Makes an array of this shape that holds `values` in row-major order. One extent may be -1.
template <class T>
Array array(Shape shape, const std::vector<T>& values) {
  Array flat = zeros<T>({static_cast<std::int64_t>(values.size())});
  auto next = values.cbegin();
  for (T& element : flat.values<T>()) element = *next++;
  return flat.reshape(std::move(shape));
}

// Makes an array with one element and no axes.
template <class T>
Array scalar(T value) {
  return array<T>({}, {value});
}

std::ostream& operator<<(std::ostream& out, DType dtype);         // Prints a name like "f32".
std::ostream& operator<<(std::ostream& out, const Array& array);  // Abridges a large array.

}  // namespace tutti
#pragma GCC visibility pop
