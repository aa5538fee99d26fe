// Multi-head attention, with the variables and first values of PyTorch's MultiheadAttention.
#include "compile/graph/node.hpp"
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

struct Projected {
  Expr queries, keys, values;
};

// `memory` is empty if x attends to itself.
Projected project(const Module& module, const Expr& x, const Expr& memory) {
  const std::int64_t width = *x.dims()[2].fixed();
  const std::int64_t other = detail::is_empty(memory) ? width : *memory.dims()[2].fixed();
  std::int64_t three_widths = 0;
  if (__builtin_mul_overflow(width, 3, &three_widths)) refuse(width, " features are too many");
  const auto xavier = [&](const char* name, std::int64_t outputs, std::int64_t inputs) {
    const double bound =
        std::sqrt(6 / (static_cast<double>(inputs) + static_cast<double>(outputs)));
    return module.parameter(name, {outputs, inputs}, in_dtype(x.dtype(), uniform_init(bound)));
  };
  // Queries, keys and values lie side by side.
  const auto thirds = [&](const Expr& all, int axis) {
    const std::vector<Expr> parts = split(all, 3, axis);
    return Projected{parts[0], parts[1], parts[2]};
  };
  const Expr packed = other == width ? xavier("in_proj_weight", three_widths, width) : Expr();
  const Projected weights = other == width ? thirds(packed, 0)
                                           : Projected{xavier("q_proj_weight", width, width),
                                                       xavier("k_proj_weight", width, other),
                                                       xavier("v_proj_weight", width, other)};
  const Shared bias =
      module.parameter("in_proj_bias", {three_widths}, in_dtype(x.dtype(), constant_init(0)));
  if (detail::is_empty(memory)) return thirds(matmul(x, transpose(packed)) + bias, 2);
  const Projected biases = thirds(bias, 0);
  return {matmul(x, transpose(weights.queries)) + biases.queries,
          matmul(memory, transpose(weights.keys)) + biases.keys,
          matmul(memory, transpose(weights.values)) + biases.values};
}

Expr attend(const Module& module, const Projected& projected, std::int64_t heads,
            const AttentionOptions& options) {
  const std::vector<Dim>& dims = projected.queries.dims();
  const std::int64_t width = *dims[2].fixed();
  const auto by_head = [&](const Expr& x) {
    return transpose(reshape(x, {x.dims()[0], x.dims()[1], heads, width / heads}), {0, 2, 1, 3});
  };
  const auto placed = [&](const Expr& x) {
    return options.rotary_base ? rotary_positions(x, arange(x.dims()[2]), *options.rotary_base) : x;
  };
  if (!(options.dropout >= 0 && options.dropout <= 1))
    refuse("the probability must be between 0 and 1, not ", options.dropout);
  ScoreOptions scores{.causal = options.causal, .dropout = module.training() ? options.dropout : 0};
  if (const Expr& padding = options.key_padding_mask; !detail::is_empty(padding)) {
    const Type wanted{DType::boolean, {dims[0], projected.keys.dims()[1]}};
    if (padding.dtype() != wanted.dtype || padding.dims() != wanted.dims) {
      refuse("key_padding_mask must be ", wanted, ", true where a key is padding, not ",
             type_of(padding), "; from a tokenizer's attention mask, make it by equal(mask, 0)");
    }
    scores.mask = reshape(logical_not(padding), {dims[0], 1, 1, wanted.dims[1]});
  }
  const Expr queries = placed(by_head(projected.queries));
  const Expr keys = placed(by_head(projected.keys));
  const Expr mixed =
      transpose(attention(queries, keys, by_head(projected.values), scores), {0, 2, 1, 3});

  // The bias must start at zero, so it is made before `linear` would make a random one.
  const Module out = module["out_proj"];
  out.parameter("bias", {width}, in_dtype(mixed.dtype(), constant_init(0)));
  return linear(out, reshape(mixed, dims), width);
}

}  // namespace

Expr self_attention(const Module& module, const Arg& x, std::int64_t heads,
                    const AttentionOptions& options) {
  const Layer layer("self_attention", module, x);
  check_attention(layer, heads);
  return attend(module, project(module, x.value, {}), heads, options);
}

Expr cross_attention(const Module& module, const Arg& x, const Expr& memory, std::int64_t heads,
                     const AttentionOptions& options) {
  const Layer layer("cross_attention", module, x);
  check_attention(layer, heads);
  const Type other = type_of(memory);
  if (other.dtype != layer.x.dtype || other.dims.size() != 3 || other.dims[0] != layer.x.dims[0] ||
      other.dims[2].fixed().value_or(0) < 1) {
    refuse("for ", layer.x, " the memory must be ", layer.x.dtype, '[', layer.x.dims[0],
           ", keys, a fixed width], not ", other);
  }
  return attend(module, project(module, x.value, memory), heads, options);
}

Expr rotary_positions(const Arg& x, const Expr& positions, double base) {
  const Layer layer("rotary_positions", x);
  layer.require_floats();
  layer.require_axes(4, "[N, heads, steps, D]");
  const std::vector<Dim>& dims = layer.x.dims;
  const std::int64_t half = layer.width(-1) / 2;
  if (2 * half != layer.width(-1))
    refuse("each head needs an even number of features, unlike ", layer.x);
  if (!(base > 0 && std::isfinite(base))) refuse("the base must be above 0, not ", base);
  const bool by_row = positions.dims() == std::vector{dims[0], dims[2]};
  if (!by_row && positions.dims() != std::vector{dims[2]}) {
    refuse("for ", layer.x, " the positions must be ", std::vector{dims[2]}, " or ",
           std::vector{dims[0], dims[2]}, ", not ", positions.dims());
  }
  // In f32, the angle of a late position would be off by a thousandth.
  const Expr speeds = pow(base, arange(half, DType::f64) / static_cast<double>(-half));
  const Expr angles =
      reshape(cast(positions, DType::f64), {by_row ? dims[0] : 1, 1, dims[2], 1}) * speeds;
  const Expr cosine = cast(cos(angles), layer.x.dtype);
  const Expr sine = cast(sin(angles), layer.x.dtype);
  const std::vector<Expr> halves = split(x, 2, 3);
  return concatenate({halves[0] * cosine - halves[1] * sine, halves[1] * cosine + halves[0] * sine},
                     3);
}

}  // namespace tutti::nn
