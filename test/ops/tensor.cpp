#include "test/ops/tensor.hpp"

#include <algorithm>

namespace tutti::test {

double Tensor::operator[](const Index& index) const {
  std::int64_t at = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    at = at * shape[axis] + (shape[axis] == 1 ? 0 : index.at(index.size() - shape.size() + axis));
  }
  return data.at(at);
}

Tensor tensor_of(const Array& array) {
  const auto values = array.astype(DType::f64).values<double>();
  return {array.shape(), {values.begin(), values.end()}};
}

Tensor tabulate(const Shape& shape, const std::function<double(Index)>& element) {
  Tensor result{shape, {}};
  if (std::ranges::count(shape, 0) != 0) return result;
  for (Index index(shape.size(), 0);;) {
    result.data.push_back(element(index));
    std::size_t axis = shape.size();
    for (; axis > 0 && ++index[axis - 1] == shape[axis - 1]; --axis) index[axis - 1] = 0;
    if (axis == 0) return result;
  }
}

Tensor zip(const std::vector<Tensor>& operands,
           const std::function<double(const Line&)>& function) {
  Shape shape;
  for (const Tensor& x : operands) {
    while (shape.size() < x.shape.size()) shape.insert(shape.begin(), 1);
    for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
      if (x.shape[axis] != 1) shape[shape.size() - x.shape.size() + axis] = x.shape[axis];
    }
  }
  return tabulate(shape, [&](const Index& index) {
    Line elements(operands.size());
    std::ranges::transform(operands, elements.begin(), [&](const Tensor& x) { return x[index]; });
    return function(elements);
  });
}

Tensor reduce(const Tensor& x, const Shape& axes, bool keepdims,
              const std::function<double(const Line&)>& function) {
  Shape kept = x.shape;
  Shape folded(x.shape.size(), 1);
  for (const std::int64_t axis : axes) {
    kept[axis] = 1;
    folded[axis] = x.shape[axis];
  }
  Tensor result = tabulate(kept, [&](const Index& outer) {
    return function(tabulate(folded, [&](Index index) {
                      for (std::size_t axis = 0; axis < index.size(); ++axis)
                        index[axis] += outer[axis];
                      return x[index];
                    }).data);
  });
  for (std::size_t axis = kept.size(); axis-- > 0 && !keepdims;) {
    if (std::ranges::count(axes, axis) != 0) result.shape.erase(result.shape.begin() + axis);
  }
  return result;
}

}  // namespace tutti::test
