// Ops that cut values apart and join them: slice, concatenate, stack and pad.
#include <algorithm>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

using Bound = std::optional<std::int64_t>;

std::int64_t steps_between(std::int64_t begin, std::int64_t end, std::int64_t step) {
  const std::int64_t distance = step > 0 ? end - begin : begin - end;
  return distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1;
}

// Python's rule: bounds count from the end if negative, and are clamped.
op::Slice slice_of_fixed(int axis, std::int64_t extent, Bound begin, Bound end, std::int64_t step) {
  const std::int64_t low = step > 0 ? 0 : -1;
  const std::int64_t high = extent + low;
  const auto clamped = [&](Bound bound, std::int64_t open) {
    return bound ? std::clamp(*bound < 0 ? *bound + extent : *bound, low, high) : open;
  };
  const std::int64_t first = clamped(begin, step > 0 ? low : high);
  const std::int64_t length = steps_between(first, clamped(end, step > 0 ? high : low), step);
  return {axis, length > 0 ? first : 0, length > 1 ? step : 1, length};
}

// Along a symbolic axis the length must not depend on the symbol, so both bounds must count from
// the same end.
op::Slice slice_of_named(const Expr& x, int axis, Bound begin, Bound end, std::int64_t step) {
  const std::int64_t start = step > 0 ? 0 : -1;
  const std::int64_t first = begin.value_or(start);
  if (first == start && !end && std::abs(step) == 1) return {axis, start, step, x.dims()[axis]};
  if ((first < 0) != (end ? *end < 0 : step > 0)) {
    refuse("the length of this slice of ", describe(x), " would depend on ", x.dims()[axis],
           "; count both bounds from the same end, or give the axis a fixed extent");
  }
  const std::int64_t length = steps_between(first, end.value_or(start), step);
  return {axis, length > 0 ? first : 0, length > 1 ? step : 1, length};
}

Expr pad_axis(const Expr& x, int axis, std::int64_t before, std::int64_t after,
              const Operand& value) {
  const auto margin = [&](std::int64_t width) {
    Dims dims = x.dims();
    dims[axis] = width;
    return full(std::move(dims), value, x.dtype());
  };
  Exprs parts{x};
  if (before > 0) parts.insert(parts.begin(), margin(before));
  if (after > 0) parts.push_back(margin(after));
  return concatenate(parts, axis);
}

}  // namespace

void op::Slice::infer(Inference& node) const {
  Dims dims = node.in(0).dims();
  if (const auto count = length.fixed(); count > 0) {
    const std::int64_t last = begin + (*count - 1) * step;
    node.at_least(dims[axis], begin < 0 ? -std::min(begin, last) : std::max(begin, last) + 1);
  }
  node.works_along(dims[axis]);
  dims[axis] = length;
  node.result(node.in(0).dtype(), std::move(dims));
}

Exprs op::Slice::gradient(const Backward& node) const {
  const Dim whole = node.x().dims()[axis];
  if (whole.fixed() && step == 1) {
    return {pad_axis(node.dy(), axis, begin, *whole.fixed() - begin - *length.fixed(), 0)};
  }
  const Expr offsets = arange(length) * step + begin;
  return {make(ScatterAdd{{axis, false, ""}, node.x().dims()},
               {node.dy(), begin < 0 ? offsets + extent(whole) : offsets})};
}

void op::Concat::infer(Inference& node) const {
  const Expr& first = node.in(0);
  Dims dims = first.dims();
  // The parts' lengths must be multiples of the same symbols, as rows and 2 * rows are.
  const Dim unit = divide(dims[axis], factor_of(dims[axis])).value_or(1);
  std::int64_t total = 0;
  for (const Expr& part : node.inputs()) {
    bool fits = part.dtype() == first.dtype() && part.dims().size() == dims.size();
    for (int other = 0; fits && other < std::ssize(dims); ++other) {
      fits = other == axis || node.unify(dims[other], part.dims()[other]);
    }
    if (!fits) {
      refuse(describe(first), " and ", describe(part),
             " must agree in dtype, and in every axis but ", axis);
    }
    const auto length = divide(part.dims()[axis], unit).value_or(rows).fixed();
    if (!length) {
      refuse("axis ", axis, " of ", describe(first), " and of ", describe(part),
             " must have a fixed extent in both, or the same names");
    }
    if (__builtin_add_overflow(total, *length, &total)) refuse("the result is too large");
  }
  node.works_along(unit);
  dims[axis] = unit * total;
  node.result(first.dtype(), std::move(dims));
}

Exprs op::Concat::gradient(const Backward& node) const {
  Exprs gradients;
  const Dim whole = node.y().dims()[axis];
  const Dim unit = divide(whole, factor_of(whole)).value_or(1);
  std::int64_t end = 0;
  for (const Expr& part : node.in) {
    const Dim length = part.dims()[axis];
    const std::int64_t begin = std::exchange(end, end + factor_of(length));
    gradients.push_back(unit == 1 ? slice(node.dy(), axis, begin, end)
                                  : take(node.dy(), arange(length) + extent(unit * begin), axis));
  }
  return gradients;
}

Work op::Concat::work(const Sizes& node) const {
  work::Concat concat{node.out[0].dtype, around(node.out[0].shape, axis).outer, {}};
  for (const auto& part : node.in) {
    const AxisSplit extents = around(part.shape, axis);
    concat.lengths.push_back(extents.length * extents.inner);
  }
  return concat;
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr slice(Arg x, Axis axis, Bound begin, Bound end, std::int64_t step) {
  const LocationScope location("slice", x);
  if (step == 0) refuse("the step may not be 0");
  // 2^60 is beyond any extent, yet small enough that arithmetic on the bounds cannot overflow.
  const auto tame = [](std::int64_t value) {
    return std::clamp(value, -(std::int64_t{1} << 60), std::int64_t{1} << 60);
  };
  if (begin) begin = tame(*begin);
  if (end) end = tame(*end);
  const int along = resolve(axis, x.value);
  const Dim whole = x.value.dims()[along];
  const op::Slice cut = whole.fixed()
                            ? slice_of_fixed(along, *whole.fixed(), begin, end, tame(step))
                            : slice_of_named(x.value, along, begin, end, tame(step));
  return cut.length == whole && cut.step == 1 ? x.value : make(cut, {x.value});
}

Expr concatenate(const std::vector<Expr>& parts, Axis axis, std::source_location where) {
  const LocationScope location("concatenate", where);
  if (parts.empty()) refuse("it needs at least one part");
  const int along = resolve(axis, parts[0]);
  return parts.size() == 1 ? parts[0] : make(op::Concat{along}, parts);
}

Expr stack(const std::vector<Expr>& parts, Axis axis, std::source_location where) {
  const LocationScope location("stack", where);
  Exprs expanded = map_to_vector(parts, [&](const Expr& part) { return expand_dims(part, axis); });
  return concatenate(expanded, axis);
}

Expr pad(Arg x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths, Operand value) {
  const LocationScope location("pad", x);
  if (std::ssize(widths) != rank_of(x.value)) {
    refuse("it needs one pair of widths for each axis of ", describe(x.value), ", not ",
           widths.size());
  }
  Expr padded = x.value;
  for (int axis = rank_of(x.value) - 1; axis >= 0; --axis) {
    const auto [before, after] = widths[axis];
    if (before < 0 || after < 0) refuse("a width may not be negative; use slice to cut");
    padded = pad_axis(padded, axis, before, after, value);
  }
  return padded;
}

}  // namespace tutti
