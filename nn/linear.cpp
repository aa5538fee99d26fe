#include <cmath>

#include "nn/support.hpp"
#include "tutti/nn.hpp"
#include "tutti/ops.hpp"

namespace tutti::nn {

Expr linear(const Module& module, const Arg& x, std::int64_t features, bool bias) {
  const Line line{x.location};
  const Type type = type_of(x.value);
  if (!is_float(type.dtype)) line.refuse("linear: ", type, " is not floating point; cast it");
  const std::int64_t inputs = type.dims.empty() ? 0 : type.dims.back().fixed().value_or(0);
  if (inputs < 1) line.refuse("linear: the last axis of ", type, " needs a fixed length above 0");
  if (features < 1) line.refuse("linear: features must be at least 1, not ", features);

  const Initializer initial = [&](const Shape& shape, std::uint64_t seed) {
    return uniform_init(1 / std::sqrt(inputs))(shape, seed).astype(type.dtype);
  };
  const Shared weight = module.parameter("weight", {features, inputs}, initial, line.where);
  Expr product = matmul(x, line(transpose(line(weight))));
  if (!bias) return product;
  return line(product) + line(module.parameter("bias", {features}, initial, line.where));
}

}  // namespace tutti::nn
