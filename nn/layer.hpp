// What layers share: checks of their arguments, and variables in the dtype of their input.
#pragma once

#include <cmath>
#include <utility>

#include "nn/support.hpp"
#include "tutti/nn/layers.hpp"

namespace tutti::nn {

// One call of a layer on the input `x`.
struct Layer {
  Layer(const char* called, const Arg& input)
      : name(called), line{input.location}, x(type_of(input.value)) {}

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    line.refuse(name, ": ", parts...);
  }

  void require_floats() const {
    if (!is_float(x.dtype)) refuse(x, " is not floating point; cast it");
  }
  void require_axes(std::size_t count, const char* layout) const {
    if (x.dims.size() != count) refuse("it takes ", layout, ", not ", x);
  }
  void require_positive(const char* what, std::int64_t value) const {
    if (value < 1) refuse(what, " must be at least 1, not ", value);
  }

  // The length of the axis of `x` that sizes the variables; -1 is the last.
  std::int64_t width(std::ptrdiff_t axis) const {
    const std::ptrdiff_t at = axis < 0 ? axis + std::ssize(x.dims) : axis;
    const std::int64_t length =
        at >= 0 && at < std::ssize(x.dims) ? x.dims[at].fixed().value_or(0) : 0;
    if (length < 1) refuse("axis ", axis, " of ", x, " needs a fixed length above 0");
    return length;
  }

  const char* name;
  Line line;
  Type x;
};

inline Initializer in_dtype(DType dtype, Initializer initial) {
  return [dtype, initial = std::move(initial)](const Shape& shape, std::uint64_t seed) {
    const Array value = initial(shape, seed);
    return value.dtype() == dtype ? value : value.astype(dtype);
  };
}

// PyTorch's default for weights that each sum over this many inputs, and for their biases.
inline Initializer fan_in_init(DType dtype, double inputs) {
  return in_dtype(dtype, uniform_init(1 / std::sqrt(inputs)));
}

}  // namespace tutti::nn
