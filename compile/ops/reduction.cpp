// Ops that reduce, accumulate or rank the elements along axes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

// Gives `reduced` back the axes of `x` that it lost, with length 1.
Expr with_kept_axes(const Expr& reduced, const Expr& x, const std::vector<int>& axes) {
  Dims dims = x.dims();
  for (const int axis : axes) dims[axis] = 1;
  return reshaped(reduced, std::move(dims));
}

Expr reduce_axes(ReduceOp reduce_op, const Arg& arg, const Axes& axes, bool keepdims) {
  const LocationScope location(name_of(reduce_op), arg);
  const std::vector<int> list = resolve_all(axes, arg.value);
  // A sum widens bytes as it reads them, and so needs no wide copy.
  const bool widens = reduce_op == ReduceOp::prod || (reduce_op == ReduceOp::sum && list.empty());
  const Expr x = widens ? widened_for_sums(arg.value) : arg.value;
  const Expr reduced = reduce(x, {reduce_op, list});
  return keepdims ? with_kept_axes(reduced, x, list) : reduced;
}

Expr position_of_extreme(const char* call, const Arg& x, Axis axis, bool keepdims, bool largest) {
  const LocationScope location(call, x);
  const Expr kept = make(op::TopIndices{resolve(axis, x.value), 1, largest}, {x.value});
  return keepdims ? kept : squeeze(kept, axis);
}

}  // namespace

std::vector<int> resolve_all(const Axes& axes, const Expr& x) {
  std::vector<int> list =
      map_to_vector(axes.list, [&](const Axis axis) { return resolve(axis, x); });
  std::ranges::sort(list);
  if (std::ranges::adjacent_find(list) != list.end()) refuse("an axis is named twice in ", list);
  return list;
}

Axes every_axis(const Arg& x) {
  std::vector<int> axes(is_empty(x.value) ? 0 : x.value.dims().size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Expr widened_for_sums(const Expr& x) {
  return x.dtype() == DType::boolean || x.dtype() == DType::u8 ? cast(x, DType::i64) : x;
}

Expr reduce(const Expr& x, op::Reduction reduction) {
  return reduction.axes.empty() ? x : make(std::move(reduction), {x});
}

Expr below_row_maximum(const Expr& x, bool keeps_infinities) {
  const op::Reduction maximum{
      .reduce_op = ReduceOp::max, .axes = {rank_of(x) - 1}, .may_be_empty = true};
  const Expr top = with_kept_axes(reduce(stop_gradient(x), maximum), x, maximum.axes);
  return x - (keeps_infinities ? where(equal(top, -HUGE_VAL), 0, top) : top);
}

bool has_long_rows(const Expr& x) {
  const Dim length = x.dims().back();
  return rank_of(x) > 1 && widened(x.dtype()) == DType::f32 && rows_in(length) == 0 &&
         length.fixed().value_or(64) >= 64;
}

void op::Reduction::infer(Inference& node) const {
  const Expr& x = node.in(0);
  Dims dims;
  for (int axis = 0; axis < rank_of(x); ++axis) {
    const Dim extent = x.dims()[axis];
    if (!std::ranges::binary_search(axes, axis)) {
      dims.push_back(extent);
    } else if (rows_in(extent) > 0) {
      node.contracts_rows();
    } else if ((reduce_op == ReduceOp::max || reduce_op == ReduceOp::min) && !may_be_empty &&
               !node.at_least(extent, 1)) {
      refuse("axis ", axis, " of ", describe(x), " is empty, so it has no ", name_of(reduce_op));
    }
  }
  node.result(gives_f64 ? DType::f64 : work::Reduction{x.dtype(), reduce_op, {}}.result_dtype(),
              std::move(dims));
  if (scope != Level::micro_batch) {
    node.set_level(scope);
    node.combines();
  }
}

Exprs op::Reduction::gradient(const Backward& node) const {
  const Expr& x = node.x();
  const auto spread = [&](const Expr& reduced) {
    return broadcast(with_kept_axes(reduced, x, axes), x.dims());
  };
  const auto count = [&](const Expr& mask) {
    return reduce(cast(mask, x.dtype()), {ReduceOp::sum, axes, scope});
  };
  if (reduce_op == ReduceOp::sum) return {spread(node.dy())};
  if (reduce_op == ReduceOp::prod) {
    // The derivative for one element is the product of the others. That is the product of the
    // nonzero elements, divided by this one unless it is zero, and it is 0 if another is zero.
    const Expr is_zero = equal(x, 0);
    const Expr nonzero = where(is_zero, 1, x);
    const Expr other_zeros = spread(count(is_zero)) - cast(is_zero, x.dtype());
    const Expr others = spread(node.dy() * reduce(nonzero, *this)) / nonzero;
    // One other zero stays in as a factor, so that the second derivative sees it.
    const Expr zeros = where(is_zero, x, 0);
    const Expr other_zero = spread(reduce(zeros, {ReduceOp::sum, axes, scope})) - zeros;
    const Expr factor = where(logical_and(equal(other_zeros, 1), isfinite(others)), others, 0);
    return {where(other_zeros > 0, factor * other_zero, others)};
  }
  const Expr is_extreme = equal(x, spread(node.y()));  // Ties share evenly.
  return {cast(is_extreme, x.dtype()) * spread(node.dy() / count(is_extreme))};
}

Work op::Reduction::work(const Sizes& node) const {
  return work::Reduction{node.in[0].dtype, reduce_op,
                         around(node.in[0].shape, axes.front(), axes.back())};
}

void op::Cumsum::infer(Inference& node) const {
  const Expr& x = node.in(0);
  const Dim extent = x.dims()[axis];
  // Unlike other ops, a cumsum along the rows does not count as mixing them if they are in batch
  // order: split_reductions has a way of its own for that. A new op should just call works_along.
  if (is_at_expert(x) || type_of(x).rows.most_inner != without_rows(extent))
    node.works_along(extent);
  node.result(x.dtype(), x.dims());
}

Exprs op::Cumsum::gradient(const Backward& node) const {
  return {make(Cumsum{axis, !reverse, scope}, {node.dy()})};
}

Work op::Cumsum::work(const Sizes& node) const {
  return work::Cumsum{node.in[0].dtype, around(node.in[0].shape, axis), reverse};
}

void op::TopIndices::infer(Inference& node) const {
  Dims dims = node.in(0).dims();
  if (k < 0 || !node.at_least(dims[axis], k)) {
    refuse("axis ", axis, " of ", describe(node.in(0)), " does not have ", k, " to choose from");
  }
  node.works_along(dims[axis]);
  dims[axis] = k;
  node.result(DType::i64, std::move(dims));
}

Work op::TopIndices::work(const Sizes& node) const {
  return work::TopIndices{node.in[0].dtype, around(node.in[0].shape, axis), k, largest};
}

void op::LogSoftmax::infer(Inference& node) const {
  node.works_along(node.in(0).dims()[axis]);
  node.result_like(node.in(0));
}

Exprs op::LogSoftmax::gradient(const Backward& node) const {
  return {node.dy() - exp(node.y()) * sum(node.dy(), axis, true)};
}

Work op::LogSoftmax::work(const Sizes& node) const {
  return work::LogSoftmax{node.in[0].dtype, around(node.in[0].shape, axis)};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr sum(Arg x) { return sum(x, every_axis(x)); }
Expr prod(Arg x) { return prod(x, every_axis(x)); }
Expr max(Arg x) { return max(x, every_axis(x)); }
Expr min(Arg x) { return min(x, every_axis(x)); }
Expr mean(Arg x) { return mean(x, every_axis(x)); }
Expr var(Arg x) { return var(x, every_axis(x)); }
Expr logsumexp(Arg x) { return logsumexp(x, every_axis(x)); }

Expr sum(Arg x, Axes axes, bool keepdims) { return reduce_axes(ReduceOp::sum, x, axes, keepdims); }
Expr prod(Arg x, Axes axes, bool keepdims) {
  return reduce_axes(ReduceOp::prod, x, axes, keepdims);
}
Expr max(Arg x, Axes axes, bool keepdims) { return reduce_axes(ReduceOp::max, x, axes, keepdims); }
Expr min(Arg x, Axes axes, bool keepdims) { return reduce_axes(ReduceOp::min, x, axes, keepdims); }

Expr mean(Arg x, Axes axes, bool keepdims) {
  const LocationScope location("mean", x);
  require_float(x.value);
  Dim count = 1;
  for (const int axis : resolve_all(axes, x.value)) count = count * x.value.dims()[axis];
  const Expr total = sum(x, axes, keepdims);
  if (count.fixed()) return total / *count.fixed();
  return total / make(op::Extent{count, total.dtype(), true});
}

Expr var(Arg x, Axes axes, bool keepdims) {
  const LocationScope location("var", x);
  // Two passes, since the mean of squares less the squared mean cancels badly.
  const Expr centred = x - mean(x, axes, true);
  const Expr squares = mean(square(centred), axes, keepdims);
  // If rounding put the first mean off by e, `centred` has the mean e, and `squares` is too large
  // by e^2. That is subtracted, but no more than leaves zero.
  const Expr excess = minimum(square(mean(centred, axes, keepdims)), squares);
  return squares - stop_gradient(where(isfinite(excess), excess, 0));
}

Expr logsumexp(Arg x, Axes axes, bool keepdims) {
  const LocationScope location("logsumexp", x);
  require_float(x.value);
  // log(sum(exp(x))) = m + log(sum(exp(x - m))) for any m. With the maximum, exp cannot overflow.
  const Expr top = stop_gradient(max(x, axes));
  const Expr shift = where(isfinite(top), top, 0);
  const std::vector<int> list = resolve_all(axes, x.value);
  const Expr result = shift + log(sum(exp(x - with_kept_axes(shift, x.value, list)), axes));
  return keepdims ? with_kept_axes(result, x.value, list) : result;
}

Expr any(Arg x) { return any(x, every_axis(x)); }
Expr all(Arg x) { return all(x, every_axis(x)); }

// These count rather than take a maximum, which an empty axis does not have. The count is in f32,
// because such a sum fuses with the comparison, and rounding cannot make it zero.
Expr any(Arg x, Axes axes, bool keepdims) {
  const LocationScope location("any", x);
  return sum(cast(not_equal(x, 0), DType::f32), axes, keepdims) > 0;
}

Expr all(Arg x, Axes axes, bool keepdims) {
  const LocationScope location("all", x);
  return logical_not(any(equal(x, 0), axes, keepdims));
}

Expr cumsum(Arg x, Axis axis) {
  const LocationScope location("cumsum", x);
  return make(op::Cumsum{resolve(axis, x.value)}, {widened_for_sums(x.value)});
}

Expr argmax(Arg x, Axis axis, bool keepdims) {
  return position_of_extreme("argmax", x, axis, keepdims, true);
}

Expr argmin(Arg x, Axis axis, bool keepdims) {
  return position_of_extreme("argmin", x, axis, keepdims, false);
}

TopK top_k(Arg x, std::int64_t k, Axis axis) {
  const LocationScope location("top_k", x);
  const Expr indices = make(op::TopIndices{resolve(axis, x.value), k, true}, {x.value});
  return {take_along_axis(x, indices, axis), indices};
}

Expr log_softmax(Arg x, Axis axis) {
  const LocationScope location("log_softmax", x);
  require_float(x.value);
  const int along = resolve(axis, x.value);
  if (along == rank_of(x.value) - 1 && has_long_rows(x.value)) {
    const Expr shifted = below_row_maximum(x.value);
    return shifted - log(sum(exp(shifted), -1, true));
  }
  if (rows_in(x.value.dims()[along]) == 0 || rows_in(x.value.dims()) > 1)
    return make(op::LogSoftmax{along}, {x.value});
  // Along the only axis of rows it is built from reductions, which lowering combines without a
  // gather.
  const Expr shifted = x - stop_gradient(max(x, axis, true));
  return shifted - log(sum(exp(shifted), axis, true));
}

Expr softmax(Arg x, Axis axis) {
  const LocationScope location("softmax", x);
  require_float(x.value);
  if (resolve(axis, x.value) != rank_of(x.value) - 1 || !has_long_rows(x.value))
    return exp(log_softmax(x, axis));
  const Expr powers = exp(below_row_maximum(x.value));
  return powers * (1 / sum(powers, -1, true));
}

}  // namespace tutti
