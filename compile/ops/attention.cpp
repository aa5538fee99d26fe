// Scaled dot-product attention: as plain ops, and for the usual shapes also as an op with a kernel.
#include <cmath>

#include "compile/ops/build.hpp"
#include "core/fast_paths.hpp"

namespace tutti::detail {
namespace {

constexpr double minus_infinity = -HUGE_VAL;

void check_attention(const Expr& queries, const Expr& keys, const Expr& values) {
  require_float(queries);
  require_same_dtype(queries, keys);
  require_same_dtype(queries, values);
  const int rank = rank_of(queries);
  if (rank < 2 || rank_of(keys) != rank || rank_of(values) != rank ||
      never_equal(queries.dims().back(), keys.dims().back()) ||
      never_equal(keys.dims()[rank - 2], values.dims()[rank - 2])) {
    refuse("it needs queries [..., L, E], keys [..., S, E] and values [..., S, V], not ",
           describe(queries), ", ", describe(keys), " and ", describe(values));
  }
}

// matmul(a, b), where b may have only one matrix for each group of a's heads. The heads of a group
// are then stacked into one taller matrix, so that b is not copied.
Expr grouped_matmul(const Expr& a, const Expr& b) {
  if (rank_of(a) < 3) return matmul(a, b);
  const Dim heads = a.dims().end()[-3];
  const Dim groups = b.dims().end()[-3];
  if (heads == groups || heads == 1 || rows_in({heads, groups}) > 0 || factor_of(groups) == 0)
    return matmul(a, b);
  const Dim each = heads / groups;
  if (never_equal(each * groups, heads)) {
    refuse("the ", groups, " groups of keys and values cannot share the ", heads,
           " heads of the queries evenly; the heads come third from last");
  }
  Dims tall = a.dims();
  tall.end()[-3] = groups;
  tall.end()[-2] = each * tall.end()[-2];
  const Expr product = matmul(reshaped(a, std::move(tall)), b);
  Dims dims = product.dims();
  dims.end()[-3] = heads;
  dims.end()[-2] = a.dims().end()[-2];
  return reshaped(product, std::move(dims));
}

Expr transposed_matrices(const Expr& x) {
  std::vector<int> order(rank_of(x));
  for (int axis = 0; axis < rank_of(x); ++axis) order[axis] = axis;
  std::swap(order.end()[-1], order.end()[-2]);
  return permuted(x, order);
}

// An option that may broadcast to the scores, but not the scores to it.
Expr for_scores(const char* name, const Expr& value, DType dtype, const Expr& scores) {
  const Dims& dims = value.dims();
  const auto fits = [](Dim have, Dim need) { return have == 1 || !never_equal(have, need); };
  if (value.dtype() != dtype || rank_of(value) > rank_of(scores) ||
      !std::equal(dims.rbegin(), dims.rend(), scores.dims().rbegin(), fits)) {
    refuse('`', name, "` must be ", dtype, " and broadcast to the scores ", scores.dims(),
           ", unlike ", describe(value), "; a mask of padded keys is [N, 1, 1, S]");
  }
  return broadcast(value, scores.dims());
}

// The softmax of each row, where a row of nothing but minus infinity gives zeros. Otherwise it
// would be NaN, and would spoil every gradient.
Expr weights_of(const Expr& scores, bool may_see_nothing) {
  if (!may_see_nothing) return softmax(scores, -1);
  if (!has_long_rows(scores)) {
    const Expr attends = any(not_equal(scores, minus_infinity), -1, true);
    return where(attends, softmax(where(attends, scores, 0), -1), 0);
  }
  const Expr powers = exp(below_row_maximum(scores, true));
  const Expr total = sum(powers, -1, true);
  return powers * (1 / where(equal(total, 0), 1, total));
}

// Whether op::Attention takes these operands, which are [batch, heads, length, depth].
bool suits_kernel(const Expr& queries, const Expr& keys, const Expr& values) {
  if (rank_of(queries) != 4 || (queries.dtype() != DType::f32 && queries.dtype() != DType::bf16))
    return false;
  const Dims& q = queries.dims();
  const Dims& k = keys.dims();
  const Dims& v = values.dims();
  const auto is_positive = [](Dim dim) { return dim.fixed().value_or(0) > 0; };
  return std::ranges::all_of(Dims{q[1], k[1], q[3], v[3]}, is_positive) && divide(q[1], k[1]) &&
         k == Dims{q[0], k[1], k[2], q[3]} && v == Dims{q[0], k[1], k[2], v[3]} &&
         rows_in(q[0]) <= 1 && rows_in({q[2], k[2]}) == 0 && !is_at_expert(queries);
}

// The kernel has the heads after the positions, as a linear layer leaves them. So these transposes
// usually cancel the model's own.
Expr by_kernel(op::Attention attention, const Exprs& operands, const Expr& mask, const Expr& kept) {
  Exprs inputs = map_to_vector(operands, [](const Expr& x) { return permuted(x, swap_heads); });
  if (attention.has_mask) {
    const Dims& q = operands[0].dims();
    Dims dims = mask.dims();
    dims.insert(dims.begin(), 4 - dims.size(), 1);
    const Expr whole = reshaped(mask, dims);
    for (int axis = 0; axis < 3; ++axis) dims[axis] = dims[axis] == 1 ? 1 : q[axis];
    dims[3] = operands[1].dims()[2];
    inputs.push_back(broadcast(whole, dims));
  }
  if (attention.dropout > 0) inputs.push_back(kept);
  return permuted(make(attention, std::move(inputs)), swap_heads);
}

}  // namespace

void op::Attention::infer(Inference& node) const {
  if (pass == work::Attention::Pass::gradient) {
    for (int i = 0; i < 3; ++i) node.result_like(node.in(i));
    return;
  }
  Dims dims = node.in(0).dims();
  dims[3] = node.in(2).dims()[3];
  node.result(node.in(0).dtype(), std::move(dims));
}

Exprs op::Attention::gradient(const Backward& node) const {
  Attention backward = *this;
  backward.pass = work::Attention::Pass::gradient;
  Exprs inputs = node.in;
  inputs.insert(inputs.begin() + 3, node.dy());
  Exprs gradients = make_all(backward, std::move(inputs));
  gradients.resize(node.in.size());
  return gradients;
}

Work op::Attention::work(const Sizes& node) const {
  const Shape& q = node.in[0].shape;
  const Shape& v = node.in[2].shape;
  work::Attention made{.pass = pass,
                       .dtype = node.in[0].dtype,
                       .batch = q[0],
                       .queries = q[1],
                       .keys = v[1],
                       .heads = q[2],
                       .groups = v[2],
                       .depth = q[3],
                       .value_depth = v[3],
                       .scale = static_cast<float>(scale),
                       .causal = causal,
                       .dropout = dropout};
  if (has_mask) {
    const Shape& mask = node.in[made.first_option()].shape;
    made.mask = {mask[0] != 1, mask[1] != 1, mask[2] != 1};
  }
  const std::int64_t per_batch = made.heads * made.queries * made.keys;
  if (ordinal >= 0)
    made.draw = {static_cast<std::uint32_t>(ordinal), node.extents[row_inner] * per_batch,
                 per_batch};
  return made;
}

void op::FlashAttention::infer(Inference& node) const {
  const Expr& q = node.in(0);
  if (kernel.pass == work::Attention::Pass::gradient) {
    for (int i = 0; i < (packed ? 1 : 3); ++i) node.result_like(node.in(i));
    return;
  }
  node.result(q.dtype(), {q.dims()[0], q.dims()[1], heads, packed ? depth : node.in(2).dims()[3]});
  node.result(DType::f32, {q.dims()[0], heads, q.dims()[1], 2});
}

WorkList op::FlashAttention::work(const Sizes& node) const {
  const auto& [dtype, shape] = node.in[0];
  const auto buffers = static_cast<int>(node.in.size() + node.out.size());
  Sizes apart = node;
  std::vector<WorkList::Part> parts;
  if (packed) apart.in.insert(apart.in.begin(), 2, node.in[0]);
  for (std::size_t i = 0, offset = 0; packed && i < 3; ++i) {
    apart.in[i].shape = {shape[0], shape[1], i == 0 ? heads : groups, depth};
    parts.push_back({0, offset});
    offset += apart.in[i].shape[2] * depth * size_of(dtype);
  }
  for (int buffer = packed ? 1 : 0; buffer < buffers; ++buffer) parts.push_back({buffer, 0});
  if (packed && kernel.pass == work::Attention::Pass::gradient)
    parts.insert(parts.end(), {{buffers - 1, parts[1].offset}, {buffers - 1, parts[2].offset}});
  auto made = std::get<work::Attention>(kernel.work(apart));
  made.pitch = packed ? shape[2] : 0;
  made.saves = true;
  return {{made}, {{0, std::move(parts)}}};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr attention(Arg queries, Arg keys, Arg values, const ScoreOptions& options) {
  const LocationScope location("attention", queries);
  check_attention(queries.value, keys.value, values.value);
  const DType dtype = queries.value.dtype();
  if (options.scale && !std::isfinite(*options.scale))
    refuse("the scale must be finite, not ", *options.scale);
  const Dim width = queries.value.dims().back();
  Expr scores = grouped_matmul(queries.value, transposed_matrices(keys.value));
  const auto features = static_cast<double>(std::max<std::int64_t>(factor_of(width), 1));
  const double scale = options.scale.value_or(1 / std::sqrt(features));
  if (options.scale || width.fixed()) {
    scores = scores * scale;
  } else {
    scores = scores * rsqrt(maximum(extent(width, dtype), 1));
  }
  if (!is_empty(options.bias)) scores = scores + for_scores("bias", options.bias, dtype, scores);
  if (!is_empty(options.mask))
    scores =
        where(for_scores("mask", options.mask, DType::boolean, scores), scores, minus_infinity);
  const Dim query_count = scores.dims().end()[-2];
  const Dim key_count = scores.dims().back();
  if (options.causal) {
    const Expr lead = extent(key_count, DType::i32) - extent(query_count, DType::i32);
    const Expr level_key = expand_dims(arange(query_count, DType::i32) + lead, 1);
    scores =
        where(expand_dims(arange(key_count, DType::i32), 0) <= level_key, scores, minus_infinity);
  }

  const bool has_mask = !is_empty(options.mask);
  const Expr weights = weights_of(
      scores, !is_empty(options.bias) || has_mask ||
                  (options.causal && !is_at_least(key_count, query_count).value_or(false)));
  const Expr kept = dropout_mask(weights, options.dropout);
  Expr plain = grouped_matmul(dropped_out(weights, kept, options.dropout), values.value);
  if (!is_empty(options.bias) || !suits_kernel(queries.value, keys.value, values.value))
    return plain;
  const op::Attention kernel{{}, scale, options.causal, has_mask, options.dropout};
  const bool suits_gpus =
      is_enabled(FastPath::attention) &&
      work::Attention::suits_gpus(factor_of(width), factor_of(values.value.dims()[3]));
  return make(
      op::Composite{suits_gpus ? op::Composite::OnGpus::in_bf16 : op::Composite::OnGpus::never},
      {plain, by_kernel(kernel, {queries.value, keys.value, values.value}, options.mask, kept)});
}

}  // namespace tutti
