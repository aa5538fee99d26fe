// Arrays of double in plain loops, to state what an op should give without the library's help.
#pragma once

#include <functional>
#include <vector>

#include "tutti/array.hpp"

namespace tutti::test {

using Index = Shape;
using Line = std::vector<double>;

struct Tensor {
  // Broadcasts: the axes line up from the end, and one of extent 1 takes any position.
  double operator[](const Index& index) const;

  Shape shape;
  Line data;
};

Tensor tensor_of(const Array& array);
Tensor tabulate(const Shape& shape, const std::function<double(Index)>& element);
// `function` gets one element of each operand, after broadcasting.
Tensor zip(const std::vector<Tensor>& operands, const std::function<double(const Line&)>& function);
// `function` gets the elements along `axes`, which may repeat but are not negative.
Tensor reduce(const Tensor& x, const Shape& axes, bool keepdims,
              const std::function<double(const Line&)>& function);

}  // namespace tutti::test
