// Scaled dot-product attention, made of plain ops.
#include <cmath>

#include "compile/ops/build.hpp"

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

}  // namespace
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
  if (options.scale || width.fixed()) {
    const auto features = static_cast<double>(std::max<std::int64_t>(factor_of(width), 1));
    scores = scores * options.scale.value_or(1 / std::sqrt(features));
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

  Expr weights;
  if (!is_empty(options.bias) || !is_empty(options.mask) ||
      (options.causal && !is_at_least(key_count, query_count).value_or(false))) {
    // The softmax of nothing but minus infinity is NaN, and would spoil every gradient.
    const Expr attends = any(not_equal(scores, minus_infinity), -1, true);
    weights = where(attends, softmax(where(attends, scores, 0), -1), 0);
  } else {
    weights = softmax(scores, -1);
  }
  return grouped_matmul(dropout(weights, options.dropout), values.value);
}

}  // namespace tutti
