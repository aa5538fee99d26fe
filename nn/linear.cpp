// Layers on vectors of features: linear, embedding and dropout.
#include "nn/layer.hpp"

namespace tutti::nn {

Expr linear(const Module& module, const Arg& x, std::int64_t features, bool bias) {
  const Layer layer("linear", module, x);
  layer.require_floats();
  const std::int64_t inputs = layer.width(-1);
  require_positive("features", features);

  const Initializer initial = fan_in_init(layer.x.dtype, static_cast<double>(inputs));
  const Shared weight = module.parameter("weight", {features, inputs}, initial);
  Expr projected = matmul(x, transpose(weight));
  if (!bias) return projected;
  return projected + module.parameter("bias", {features}, initial);
}

Expr embedding(const Module& module, const Arg& indices, std::int64_t count, std::int64_t features,
               DType dtype) {
  const Layer layer("embedding", module, indices);
  if (is_float(layer.x.dtype) || layer.x.dtype == DType::boolean)
    refuse("indices must be integers, not ", layer.x, "; cast them");
  if (!is_float(dtype)) refuse("the table must be floating point, not ", dtype);
  require_positive("count", count);
  require_positive("features", features);
  const Shared table =
      module.parameter("weight", {count, features}, in_dtype(dtype, normal_init(1)));
  return take(table, indices);
}

Expr dropout(const Module& module, const Arg& x, double probability) {
  const Expr dropped = tutti::dropout(x, probability);  // Checks the arguments in either mode.
  return module.training() ? dropped : x.value;
}

}  // namespace tutti::nn
