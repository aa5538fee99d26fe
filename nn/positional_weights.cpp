// Loading weights that have positions but no names, as Lasagne's scripts save them.
#include <algorithm>

#include "nn/support.hpp"
#include "nn/weights.hpp"

namespace tutti::nn {
namespace {

std::string key_at(std::size_t position) { return "arr_" + std::to_string(position); }

Shape shape_of(const Shared& variable) {
  Shape shape;
  shape.reserve(variable.dims().size());
  for (const Dim& dim : variable.dims()) shape.push_back(dim.fixed().value());
  return shape;
}

Array transposed(const Array& matrix) {
  const std::int64_t height = matrix.shape()[0], width = matrix.shape()[1];
  Array result = zeros<double>({width, height});
  const auto from = matrix.astype(DType::f64).values<double>();
  const auto to = result.values<double>();
  for (std::int64_t i = 0; i < height; ++i) {
    for (std::int64_t j = 0; j < width; ++j) to[j * height + i] = from[i * width + j];
  }
  return result.astype(matrix.dtype());
}

// Turns each filter by half a circle. Lasagne convolves, whereas conv2d cross-correlates, and the
// two differ by just that turn.
Array flipped(const Array& filters) {
  const std::int64_t area = filters.shape()[2] * filters.shape()[3];
  Array result = filters.astype(DType::f64);
  const auto values = result.values<double>();
  for (auto at = values.begin(); at != values.end(); at += area) std::reverse(at, at + area);
  return result.astype(filters.dtype());
}

// Returns whether the layout is Lasagne's and not PyTorch's. Only matrices that are not square show
// it, so without any, `layout` must say.
bool has_lasagne_layout(const std::vector<Shared>& variables, const Weights& arrays,
                        WeightLayout layout) {
  std::string as_lasagne, as_pytorch;  // The key of a matrix in each layout, if there is one.
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const Array& array = arrays.at(key_at(i));
    const Shape shape = shape_of(variables[i]);
    const bool straight = array.shape() == shape;
    const bool crossed = shape.size() == 2 && array.shape() == Shape{shape[1], shape[0]};
    if (!straight && !crossed) {
      refuse(key_at(i), " is ", type_of(array.dtype(), array.shape()),
             ", but the tensor in that position is ", variables[i].name(), ", ",
             type_of(variables[i]));
    }
    if (shape.size() == 2 && straight != crossed) (crossed ? as_lasagne : as_pytorch) = key_at(i);
  }
  if (!as_lasagne.empty() && !as_pytorch.empty()) {
    refuse(as_lasagne, " is [inputs, outputs], as in Lasagne, but ", as_pytorch,
           " is not; save them under PyTorch's names and in its layout");
  }
  if (as_lasagne.empty() && as_pytorch.empty()) {
    if (layout != WeightLayout::by_shapes) return layout == WeightLayout::lasagne;
    refuse(
        "its matrices are all square, so their layout cannot be told; add --init-layout pytorch ",
        "if they are [outputs, inputs], or --init-layout lasagne if they are [inputs, outputs]",
        " (in C++, a WeightLayout)");
  }
  if (layout == (as_pytorch.empty() ? WeightLayout::pytorch : WeightLayout::lasagne))
    refuse("the shape of ", as_lasagne, as_pytorch,
           " contradicts --init-layout, or the WeightLayout; leave that out");
  return as_pytorch.empty();
}

}  // namespace

bool is_positional(const Weights& arrays) {
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays.contains(key_at(i))) return false;
  }
  return !arrays.empty();
}

std::vector<Array> match_by_position(const Module& net, const Weights& arrays,
                                     WeightLayout layout) {
  const std::vector<Shared> variables = net.variables();
  if (arrays.size() != variables.size()) {
    refuse("it has ", arrays.size(), " arrays by position, but the model has ", variables.size());
  }
  const bool lasagne = has_lasagne_layout(variables, arrays, layout);
  if (lasagne && variables.size() != net.parameters().size()) {
    refuse("Lasagne keeps batch norm in another form; save the weights under PyTorch's names");
  }
  std::vector<Array> values;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    Array array = arrays.at(key_at(i));
    if (lasagne && array.shape().size() == 2) array = transposed(array);
    if (lasagne && array.shape().size() == 4) array = flipped(array);
    values.push_back(array);
  }
  return values;
}

}  // namespace tutti::nn
