// Multi-head attention.
#include <limits>

#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

void check_attention(const Layer& layer, std::int64_t heads) {
  layer.require_floats();
  layer.require_axes(3, "[N, steps, C]");
  if (layer.x.dims[1] == rows) {
    layer.refuse("it takes [N, steps, C], but ", layer.x,
                 " has the rows second; use transpose(x, {1, 0, 2})");
  }
  layer.require_positive("heads", heads);
  if (layer.width(-1) % heads != 0)
    layer.refuse(heads, " heads cannot share the ", layer.width(-1), " features of ", layer.x,
                 " evenly");
}

// Of [..., steps, steps]: minus infinity wherever the key comes after the query.
Expr without_later_steps(const Expr& scores, Line line) {
  const Expr key = arange(scores.dims().back(), DType::i32, line.where);
  const Expr visible = line(key) <= expand_dims(line(key), 1);
  return where(line(visible), scores, -std::numeric_limits<double>::infinity());
}

}  // namespace

Expr self_attention(const Module& module, const Arg& x, std::int64_t heads,
                    const AttentionOptions& options) {
  const Layer layer("self_attention", x);
  const Line line = layer.line;
  check_attention(layer, heads);
  const std::vector<Dim>& dims = layer.x.dims;
  const std::int64_t width = layer.width(-1);
  const std::int64_t head_width = width / heads;
  std::int64_t three_widths = 0;
  if (__builtin_mul_overflow(width, 3, &three_widths))
    layer.refuse(width, " features are too many");

  const Initializer zero = in_dtype(layer.x.dtype, constant_init(0));
  const Initializer xavier =
      in_dtype(layer.x.dtype, uniform_init(std::sqrt(1.5 / static_cast<double>(width))));
  const Shared weight =
      module.parameter("in_proj_weight", {three_widths, width}, xavier, line.where);
  const Shared bias = module.parameter("in_proj_bias", {three_widths}, zero, line.where);
  const Expr projected = line(matmul(x, transpose(line(weight)))) + line(bias);
  const auto by_head = [&](std::int64_t third, const Axes& order) {
    const Expr part = slice(line(projected), 2, third * width, (third + 1) * width);
    return transpose(line(reshape(line(part), {dims[0], dims[1], heads, head_width})), order);
  };
  const Expr queries = by_head(0, {0, 2, 1, 3});
  const Expr keys = by_head(1, {0, 2, 3, 1});
  const Expr values = by_head(2, {0, 2, 1, 3});

  Expr scores =
      line(matmul(line(queries), keys)) * line(1 / std::sqrt(static_cast<double>(head_width)));
  if (options.causal) scores = without_later_steps(scores, line);
  const Expr weights = dropout(module, line(softmax(line(scores), -1)), options.dropout);
  const Expr mixed = transpose(line(matmul(line(weights), values)), {0, 2, 1, 3});

  // Made before `linear` does, whose own bias would not start at zero.
  const Module out = module["out_proj"];
  out.parameter("bias", {width}, zero, line.where);
  return linear(out, line(reshape(line(mixed), dims)), width);
}

}  // namespace tutti::nn
