// Layers on vectors of features.
#include "nn/layer.hpp"

namespace tutti::nn {

Expr linear(const Module& module, const Arg& x, std::int64_t features, bool bias) {
  const Layer layer("linear", x);
  const Line line = layer.line;
  layer.require_floats();
  const std::int64_t inputs = layer.width(-1);
  layer.require_positive("features", features);

  const Initializer initial = fan_in_init(layer.x.dtype, static_cast<double>(inputs));
  const Shared weight = module.parameter("weight", {features, inputs}, initial, line.where);
  Expr product = matmul(x, line(transpose(line(weight))));
  if (!bias) return product;
  return line(product) + line(module.parameter("bias", {features}, initial, line.where));
}

Expr embedding(const Module& module, const Arg& indices, std::int64_t count, std::int64_t features,
               DType dtype) {
  const Layer layer("embedding", indices);
  if (is_float(layer.x.dtype) || layer.x.dtype == DType::boolean)
    layer.refuse("indices must be integers, not ", layer.x, "; cast them");
  if (!is_float(dtype)) layer.refuse("the table must be floating point, not ", dtype);
  layer.require_positive("count", count);
  layer.require_positive("features", features);
  const Shared table = module.parameter("weight", {count, features},
                                        in_dtype(dtype, normal_init(1)), indices.location);
  return take(layer.line(table), indices);
}

Expr dropout(const Module& module, const Arg& x, double probability) {
  const Expr dropped = tutti::dropout(x, probability);  // Checks the arguments in either mode.
  return module.training() ? dropped : x.value;
}

}  // namespace tutti::nn
