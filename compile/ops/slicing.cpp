// Ops that cut values apart and join them: slice, concatenate, stack and pad.
#include <algorithm>
#include <map>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

using Bound = std::optional<Dim>;

// A bound with names counts from the end if it is minus something, such as -n or -(n / 2).
bool counts_from_end(Dim position) { return factor_of(position) < 0; }

// 2^60 is beyond any extent, yet small enough that arithmetic on the bounds cannot overflow.
std::int64_t tamed(std::int64_t value) {
  return std::clamp(value, -(std::int64_t{1} << 60), std::int64_t{1} << 60);
}

// Python's rule: a bound counts from the end if it is negative. It is clamped only where both it
// and the extent are numbers. Otherwise op::Slice has each call check it.
op::Slice slice_of(int axis, Dim extent, Bound begin, Bound end, std::int64_t step) {
  const std::int64_t low = step > 0 ? 0 : -1;
  const auto position = [&](Dim bound) -> Dim {
    if (bound.fixed()) bound = tamed(*bound.fixed());
    const Dim at = counts_from_end(bound) ? bound + extent : bound;
    if (!bound.fixed() || !extent.fixed()) return at;
    return std::clamp(*at.fixed(), low, *extent.fixed() + low);
  };
  if (!extent.fixed() && begin.value_or(low) == low && !end && std::abs(step) == 1)
    return {axis, low, step, extent};
  const Dim first = begin ? position(*begin) : step > 0 ? 0 : extent - 1;
  const Dim stop = end ? position(*end) : step > 0 ? extent : -1;
  const Dim distance = step > 0 ? stop - first : first - stop;
  if (is_at_least(0, distance).value_or(false) || (end == Dim(0) && step > 0))
    return {axis, 0, 1, 0};
  const Dim length = (distance + (std::abs(step) - 1)) / std::abs(step);
  // Along a name, `begin` stays as it was given, so that it does not depend on that name.
  const Dim start = extent.fixed() && first.fixed() ? first : begin.value_or(low);
  return {axis, start.fixed() ? tamed(*start.fixed()) : start, length == 1 ? 1 : step, length};
}

Expr pad_axis(const Expr& x, int axis, Dim before, Dim after, const Operand& value) {
  const auto margin = [&](Dim width) {
    Dims dims = x.dims();
    dims[axis] = width;
    return full(std::move(dims), value, x.dtype());
  };
  Exprs parts{x};
  if (before != 0) parts.insert(parts.begin(), margin(before));
  if (after != 0) parts.push_back(margin(after));
  return concatenate(parts, axis);
}

}  // namespace

void require_widths(const Expr& x, const PadWidths& widths) {
  if (std::ssize(widths.list) != rank_of(x)) {
    refuse("it needs one pair of widths for each axis of ", describe(x), ", not ",
           widths.list.size());
  }
  for (const auto& [before, after] : widths.list) {
    if (before.fixed().value_or(0) < 0 || after.fixed().value_or(0) < 0)
      refuse("a width may not be negative; use slice to cut");
    if (std::max(factor_of(before), factor_of(after)) >= tamed(INT64_MAX))
      refuse("the result is too large");
  }
}

bool is_padded(const Expr& value) {
  const Node& node = node_of(value);
  const auto* concat = node.as<op::Concat>();
  return concat != nullptr && std::ranges::any_of(node.inputs, is_zeros) &&
         std::ranges::all_of(node.inputs, [&](const Expr& part) {
           return part.dims()[concat->axis].fixed().has_value();
         });
}

Exprs join_padded(const Exprs& terms) {
  if (terms.size() < 2) return terms;
  std::map<int, std::multimap<std::int64_t, Expr>> by_axis;  // The values, by where they begin.
  for (const Expr& term : terms) {
    const int axis = node_of(term).as<op::Concat>()->axis;
    for (std::int64_t begin = 0; const Expr& part : node_of(term).inputs) {
      if (!is_zeros(part)) by_axis[axis].emplace(begin, part);
      begin += factor_of(part.dims()[axis]);
    }
  }
  const Dims& dims = terms[0].dims();
  Exprs joined;
  for (const auto& [axis, values] : by_axis) {
    const auto skip = [&, axis = axis](Exprs& parts, std::int64_t length) {
      Dims gap = dims;
      gap[axis] = length;
      if (length > 0) parts.push_back(full(gap, 0, terms[0].dtype()));
    };
    // Each value goes to the concatenation that ends first, or to a new one if it overlaps that.
    std::multimap<std::int64_t, Exprs> by_end;
    for (const auto& [begin, value] : values) {
      const bool fits = !by_end.empty() && by_end.begin()->first <= begin;
      auto layer = by_end.extract(fits ? by_end.begin() : by_end.emplace(0, Exprs()));
      skip(layer.mapped(), begin - layer.key());
      layer.mapped().push_back(value);
      layer.key() = begin + factor_of(value.dims()[axis]);
      by_end.insert(std::move(layer));
    }
    for (auto& [end, parts] : by_end) {
      skip(parts, factor_of(dims[axis]) - end);
      joined.push_back(broadcast(concatenate(parts, axis), dims));
    }
  }
  return joined.empty() ? Exprs{terms[0]} : joined;
}

void op::Slice::infer(Inference& node) const {
  Dims dims = node.in(0).dims();
  const Dim extent = dims[axis];
  const bool is_whole = length == extent && std::abs(step) == 1 && begin == (step > 0 ? 0 : -1);
  if (length != 0 && !is_whole) {
    const Dim last = begin + (length - 1) * step;
    const Dim lowest = step > 0 ? begin : last;
    const Dim beyond = (step > 0 ? last : begin) + 1;
    const bool fits = counts_from_end(begin)
                          ? node.at_least(extent, -lowest) && node.at_least(-beyond, 0)
                          : node.at_least(lowest, 0) && node.at_least(extent, beyond);
    if (!fits) refuse("its bounds lie outside axis ", axis, " of ", describe(node.in(0)));
  }
  node.evaluates(begin);
  for (const Dim along : {extent, begin, length}) node.works_along(along);
  dims[axis] = length;
  node.result(node.in(0).dtype(), std::move(dims));
}

Exprs op::Slice::gradient(const Backward& node) const {
  const Dim whole = node.x().dims()[axis];
  if (step == 1 && rows_in({whole, begin, length}) == 0) {
    const Dim before = counts_from_end(begin) ? whole + begin : begin;
    return {pad_axis(node.dy(), axis, before, whole - before - length, 0)};
  }
  const Expr offsets = arange(length) * step + extent(begin);
  return {make(ScatterAdd{{axis, false, ""}, node.x().dims()},
               {node.dy(), counts_from_end(begin) ? offsets + extent(whole) : offsets})};
}

void op::Concat::infer(Inference& node) const {
  const Expr& first = node.in(0);
  Dims dims = first.dims();
  Dim total = 0;
  for (const Expr& part : node.inputs()) {
    bool fits = part.dtype() == first.dtype() && part.dims().size() == dims.size();
    for (int other = 0; fits && other < std::ssize(dims); ++other) {
      fits = other == axis || node.unify(dims[other], part.dims()[other]);
    }
    if (!fits) {
      refuse(describe(first), " and ", describe(part),
             " must agree in dtype, and in every axis but ", axis);
    }
    node.works_along(part.dims()[axis]);
    total = total + part.dims()[axis];
  }
  dims[axis] = total;
  node.result(first.dtype(), std::move(dims));
}

Exprs op::Concat::gradient(const Backward& node) const {
  Exprs gradients;
  Dim end = 0;
  for (const Expr& part : node.in) {
    const Dim length = part.dims()[axis];
    const Dim begin = std::exchange(end, end + length);
    gradients.push_back(make(Slice{axis, length == 0 ? 0 : begin, 1, length}, {node.dy()}));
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
  const int along = resolve(axis, x.value);
  const Dim whole = x.value.dims()[along];
  // In Python, minus zero is the front. So a call in which such a bound is 0 is refused.
  Expr checked = x.value;
  for (const Bound& bound : {begin, end}) {
    if (bound && !bound->fixed() && counts_from_end(*bound))
      checked = requiring(-*bound, 1, checked);
  }
  const op::Slice cut = slice_of(along, whole, begin, end, tamed(step));
  return cut.length == whole && cut.step == 1 && cut.begin == 0 ? checked : make(cut, {checked});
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

Expr pad(Arg x, const PadWidths& widths, Operand value) {
  const LocationScope location("pad", x);
  require_widths(x.value, widths);
  Expr padded = x.value;
  for (int axis = rank_of(x.value) - 1; axis >= 0; --axis) {
    const auto [before, after] = widths.list[axis];
    padded = pad_axis(padded, axis, before, after, value);
  }
  return padded;
}

}  // namespace tutti
