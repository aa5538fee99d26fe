// Resizing, as takes along one axis after the other. Positions are computed in whole numbers, so
// they are exact for any size.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

Expr nearest_along(const Expr& x, int axis, Dim size) {
  const Dim length = x.dims()[axis];
  const auto repeats = divide(size, length);
  if (!repeats) return take(x, floor_divide(arange(size) * extent(length), extent(size)), axis);
  Dims dims = x.dims();
  dims.insert(dims.begin() + axis + 1, *repeats);
  const Expr repeated = broadcast(expand_dims(x, axis + 1), dims);
  dims = x.dims();
  dims[axis] = size;
  return reshaped(repeated, std::move(dims));
}

// Element i of m lies at i (n - 1) / (m - 1) among the n elements if the corners' centres align. If
// their edges do, it lies at (i + 1/2) n / m - 1/2, which is ((2 i + 1) n - m) / 2 m.
Expr linear_along(const Expr& x, int axis, Dim size, bool align_corners) {
  const Expr n = extent(x.dims()[axis]);
  const Expr m = extent(size);
  const Expr i = arange(size);
  const Expr numerator = align_corners ? i * (n - 1) : maximum((2 * i + 1) * n - m, 0);
  const Expr denominator = align_corners ? maximum(m - 1, 1) : 2 * m;
  const Expr below = floor_divide(numerator, denominator);
  Dims column(rank_of(x) - axis, 1);
  column[0] = size;
  const Expr weight = reshaped(
      cast(numerator - below * denominator, x.dtype()) / cast(denominator, x.dtype()), column);
  // A neighbour whose weight is zero has no part, even if it is infinite.
  const Expr above = where(weight > 0, take(x, minimum(below + 1, n - 1), axis), 0);
  return take(x, below, axis) * (1 - weight) + above * weight;
}

}  // namespace
}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr resize(Arg x, const std::vector<Dim>& size, Interpolation mode, bool align_corners) {
  const LocationScope location("resize", x);
  const int first = rank_of(x.value) - static_cast<int>(size.size());
  if (size.empty() || first < 0)
    refuse("it needs an extent for each of the last few axes of ", describe(x.value), ", not ",
           size);
  if (mode == Interpolation::linear) require_float(x.value);
  if (mode != Interpolation::linear && align_corners)
    refuse("`align_corners` is only for Interpolation::linear");
  // Images are resized channels-last, as the convolutions around them are computed.
  const bool is_image = first == 2 && size.size() == 2;
  Expr y = is_image ? permuted(x.value, to_channels_last) : x.value;
  for (int at = static_cast<int>(size.size()) - 1; at >= 0; --at) {
    const int axis = (is_image ? 1 : first) + at;
    if (factor_of(size[at]) < 1 || y.dims()[axis] == 0)
      refuse("it cannot resize ", describe(x.value), " to ", size, "; no such axis may be empty");
    if (y.dims()[axis] == size[at]) continue;
    y = requiring(y.dims()[axis], 1, y);
    y = mode == Interpolation::linear ? linear_along(y, axis, size[at], align_corners)
                                      : nearest_along(y, axis, size[at]);
  }
  return is_image ? permuted(y, to_channels_first) : y;
}

}  // namespace tutti
