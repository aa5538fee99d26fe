// Ops that move or mask elements by their positions, made of slices, takes and broadcasts: split,
// flip, roll, tile, tril, triu, and padding with a value's own elements.
#include <algorithm>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

constexpr std::int64_t most_split_parts = 100'000;

Exprs split_equally(const Expr& x, std::int64_t count, int axis) {
  if (count < 1 || count > most_split_parts)
    refuse("the number of parts must be from 1 to ", most_split_parts, ", not ", count);
  const Dim length = x.dims()[axis] / count;
  if (never_equal(length * count, x.dims()[axis])) {
    refuse("axis ", axis, " of ", describe(x), " does not divide into ", count,
           " equal parts; give a list of the positions to cut at");
  }
  // Along a name, this reshape has each call check that the parts are equal.
  Dims dims = x.dims();
  dims[axis] = length * count;
  const Expr whole = reshaped(x, std::move(dims));
  Exprs parts;
  parts.reserve(count);
  for (std::int64_t i = 0; i < count; ++i)
    parts.push_back(slice(whole, axis, length * i, length * (i + 1)));
  return parts;
}

// Which diagonal of the last two axes each element lies on.
Expr diagonal_numbers(const Expr& x) {
  if (rank_of(x) < 2) refuse("it needs a matrix or a stack of them, not ", describe(x));
  return expand_dims(arange(x.dims().back()), 0) - expand_dims(arange(x.dims().end()[-2]), 1);
}

Expr pad_from_within(const Expr& x, int axis, Dim before, Dim after, PadMode mode) {
  if (before == 0 && after == 0) return x;
  const Dim length = x.dims()[axis];
  if (length == 0) refuse("axis ", axis, " of ", describe(x), " may not be empty");
  // As extents of values, the widths are checked not to be negative.
  const Expr positions = concatenate(
      {arange(before) - extent(before), arange(length), arange(after) + extent(length)});
  const Expr last = extent(length) - 1;
  if (mode == PadMode::replicate) return take(x, clip(positions, 0, last), axis);
  // Reflections go up and down again with this period. For a single element, the remainder is 0.
  const Expr period = 2 * last;
  const Expr phase = remainder(positions, period);
  return take(x, minimum(phase, period - phase), axis);
}

}  // namespace
}  // namespace tutti::detail

namespace tutti {

using namespace detail;

std::vector<Expr> split(Arg x, const SplitAt& at, Axis axis) {
  const LocationScope location("split", x);
  const int along = resolve(axis, x.value);
  if (at.equal_parts) return split_equally(x.value, *at.equal_parts, along);
  Exprs parts;
  Dim begin = 0;
  for (const Dim end : at.positions)
    parts.push_back(slice(x, along, std::exchange(begin, end), end));
  parts.push_back(slice(x, along, begin));
  return parts;
}

Expr flip(Arg x, Axes axes) {
  const LocationScope location("flip", x);
  Expr flipped = x.value;
  for (const int axis : resolve_all(axes, x.value))
    flipped = slice(flipped, axis, std::nullopt, std::nullopt, -1);
  return flipped;
}

Expr roll(Arg x, std::int64_t shift, Axis axis) {
  const LocationScope location("roll", x);
  const Dim whole = x.value.dims()[resolve(axis, x.value)];
  if (const auto length = whole.fixed()) {
    const std::int64_t cut = *length == 0 ? 0 : -(shift % *length);
    if (cut == 0) return x.value;
    return concatenate({slice(x, axis, cut), slice(x, axis, 0, cut)}, axis);
  }
  const Expr length = extent(whole);
  return take(x, remainder(arange(whole) - remainder(shift, length), length), axis);
}

Expr tile(Arg x, std::vector<Dim> repeats) {
  const LocationScope location("tile", x);
  if (std::ranges::any_of(repeats, [](Dim count) { return factor_of(count) < 0; }))
    refuse("the repeats ", repeats, " may not be negative");
  Expr tiled = x.value;
  while (rank_of(tiled) < std::ssize(repeats)) tiled = expand_dims(tiled, 0);
  repeats.insert(repeats.begin(), rank_of(tiled) - repeats.size(), 1);
  for (int axis = rank_of(tiled) - 1; axis >= 0; --axis) {
    if (repeats[axis] == 1) continue;
    Dims joined = tiled.dims();
    Dims apart = joined;
    apart.insert(apart.begin() + axis, repeats[axis]);
    const Expr copies = broadcast(expand_dims(tiled, axis), std::move(apart));
    joined[axis] = repeats[axis] * joined[axis];
    tiled = reshaped(copies, std::move(joined));
  }
  return tiled;
}

Expr tril(Arg x, std::int64_t diagonal) {
  const LocationScope location("tril", x);
  return where(diagonal_numbers(x.value) <= diagonal, x, 0);
}

Expr triu(Arg x, std::int64_t diagonal) {
  const LocationScope location("triu", x);
  return where(diagonal_numbers(x.value) >= diagonal, x, 0);
}

Expr pad(Arg x, const PadWidths& widths, PadMode mode) {
  const LocationScope location("pad", x);
  require_widths(x.value, widths);
  Expr padded = x.value;
  for (int axis = rank_of(x.value) - 1; axis >= 0; --axis)
    padded = pad_from_within(padded, axis, widths.list[axis].first, widths.list[axis].second, mode);
  return padded;
}

}  // namespace tutti
