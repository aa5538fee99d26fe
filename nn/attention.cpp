// Multi-head self-attention, with the variables and first values of PyTorch's MultiheadAttention.
#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

void check_attention(const Layer& layer, std::int64_t heads) {
  layer.require_floats();
  layer.require_axes(3, "[N, steps, C]");
  if (layer.x.dims[1] == rows) {
    refuse("it takes [N, steps, C], but ", layer.x,
           " has the rows second; use transpose(x, {1, 0, 2})");
  }
  require_positive("heads", heads);
  if (layer.width(-1) % heads != 0)
    refuse(heads, " heads cannot share the ", layer.width(-1), " features of ", layer.x, " evenly");
}

}  // namespace

Expr self_attention(const Module& module, const Arg& x, std::int64_t heads,
                    const AttentionOptions& options) {
  const Layer layer("self_attention", x);
  check_attention(layer, heads);
  const std::vector<Dim>& dims = layer.x.dims;
  const std::int64_t width = layer.width(-1);
  const std::int64_t head_width = width / heads;
  std::int64_t three_widths = 0;
  if (__builtin_mul_overflow(width, 3, &three_widths)) refuse(width, " features are too many");

  const Initializer zero = in_dtype(layer.x.dtype, constant_init(0));
  // Xavier's bound is sqrt(6 / (inputs + outputs)). The weight has `width` inputs and 3 `width`
  // outputs, which gives sqrt(1.5 / width).
  const Initializer xavier =
      in_dtype(layer.x.dtype, uniform_init(std::sqrt(1.5 / static_cast<double>(width))));
  const Shared weight = module.parameter("in_proj_weight", {three_widths, width}, xavier);
  const Shared bias = module.parameter("in_proj_bias", {three_widths}, zero);
  const Expr projected = matmul(x, transpose(weight)) + bias;
  // The projection holds queries, keys and values side by side. This takes one of the three, splits
  // it into [N, steps, heads, head_width], and puts the heads before the steps.
  const auto by_head = [&](std::int64_t third) {
    const Expr features = slice(projected, 2, third * width, (third + 1) * width);
    return transpose(reshape(features, {dims[0], dims[1], heads, head_width}), {0, 2, 1, 3});
  };
  const Expr queries = by_head(0);
  const Expr keys = by_head(1);
  const Expr values = by_head(2);
  if (!(options.dropout >= 0 && options.dropout <= 1))
    refuse("the probability must be between 0 and 1, not ", options.dropout);
  const Expr attended =
      attention(queries, keys, values,
                {.causal = options.causal, .dropout = module.training() ? options.dropout : 0});
  const Expr mixed = transpose(attended, {0, 2, 1, 3});

  // The bias must start at zero, so it is made before `linear` would make a random one.
  const Module out = module["out_proj"];
  out.parameter("bias", {width}, zero);
  return linear(out, reshape(mixed, dims), width);
}

}  // namespace tutti::nn
