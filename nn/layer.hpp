// What the layers share: the scope in which one is built, checks of its input, and initializers
// that follow the input's dtype.
#pragma once

#include <cmath>
#include <utility>

#include "nn/init.hpp"
#include "nn/support.hpp"
#include "tutti/nn/layers.hpp"

namespace tutti::nn {

// One call of a layer. While it lives, ops and errors cite the layer's name and its caller's line.
struct Layer {
  Layer(const char* name, const Arg& input) : location(name, input), x(type_of(input.value)) {}
  Layer(const char* name, const Module& module, const Arg& input)
      : location(name, input.location, detail::interned(module.name())), x(type_of(input.value)) {}

  void require_floats() const {
    if (!is_float(x.dtype)) refuse(x, " is not floating point; cast it");
  }
  void require_axes(std::size_t count, const char* layout) const {
    if (x.dims.size() != count) refuse("it takes ", layout, ", not ", x);
  }

  // Returns the length of an axis of `x`, which must be fixed since it sizes the layer's variables.
  // A negative axis counts from the end.
  std::int64_t width(std::ptrdiff_t axis) const {
    const std::ptrdiff_t at = axis < 0 ? axis + std::ssize(x.dims) : axis;
    const std::int64_t length =
        at >= 0 && at < std::ssize(x.dims) ? x.dims[at].fixed().value_or(0) : 0;
    if (length < 1) refuse("axis ", axis, " of ", x, " needs a fixed length above 0");
    return length;
  }

  LocationScope location;
  Type x;  // The type of the layer's input.
};

inline void require_positive(const char* what, std::int64_t value) {
  if (value < 1) refuse(what, " must be at least 1, not ", value);
}

// Makes one of the library's own initializers give values of this dtype.
inline Initializer in_dtype(DType dtype, Initializer initial) {
  initial.target<detail::DrawingInitializer>()->dtype = dtype;
  return initial;
}

// PyTorch's default for a layer whose outputs each sum over this many inputs: weights and biases
// are uniform within 1 / sqrt(inputs) of zero.
inline Initializer fan_in_init(DType dtype, double inputs) {
  return in_dtype(dtype, uniform_init(1 / std::sqrt(inputs)));
}

}  // namespace tutti::nn
