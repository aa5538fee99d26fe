// Layer, RMS and group norm, made of plain ops.
#include <cmath>
#include <numeric>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

void check_norm(const Expr& x, const NormOptions& options) {
  require_float(x);
  if (!std::isfinite(options.epsilon) || options.epsilon < 0)
    refuse("epsilon must be finite and >= 0, not ", options.epsilon);
}

// `dims` are those that the weight and the bias must have, and `view` those that they broadcast as.
Expr with_affine(Expr y, const NormOptions& options, const Dims& dims, const Dims& view) {
  const auto viewed = [&](const char* name, const Expr& x) {
    require_same_dtype(y, x);
    return reshaped(with_dims(name, x, dims), view);
  };
  if (!is_empty(options.weight)) y = y * viewed("weight", options.weight);
  return is_empty(options.bias) ? y : y + viewed("bias", options.bias);
}

// Along the last axis.
Expr standardized(const Expr& x, double epsilon) {
  // `centred` has the mean `offset`, which is what rounding lost of the first mean. So a large
  // value that all the elements share costs no digits. nn/normalization.cpp derives this form.
  const Expr centred = x - stop_gradient(mean(x, -1, true));
  const Expr offset = mean(centred, -1, true);
  const Expr variance = mean(square(centred), -1, true) - square(offset);
  return (centred - offset) * (1 / sqrt(where(variance < 0, 0, variance) + epsilon));
}

Expr with_unit_rms(const Expr& x, double epsilon) {
  return x * (1 / sqrt(mean(square(x), -1, true) + epsilon));
}

Expr over_last_axes(const Expr& x, const NormOptions& options,
                    Expr (*normalize)(const Expr&, double)) {
  check_norm(x, options);
  const Expr& given = is_empty(options.weight) ? options.bias : options.weight;
  const int axes = is_empty(given) ? 1 : std::max(rank_of(given), 1);
  const int first = resolve(-axes, x);
  const Dims last(x.dims().begin() + first, x.dims().end());
  return with_affine(reshaped(normalize(flatten(x, first), options.epsilon), x.dims()), options,
                     last, last);
}

}  // namespace
}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr layer_norm(Arg x, const NormOptions& options) {
  const LocationScope location("layer_norm", x);
  return over_last_axes(x.value, options, standardized);
}

Expr rms_norm(Arg x, const NormOptions& options) {
  const LocationScope location("rms_norm", x);
  return over_last_axes(x.value, options, with_unit_rms);
}

Expr group_norm(Arg x, std::int64_t groups, const NormOptions& options) {
  const LocationScope location("group_norm", x);
  check_norm(x.value, options);
  const Dims& dims = x.value.dims();
  if (dims.size() < 2) refuse("it needs [N, C, ...], not ", describe(x.value));
  if (groups < 1 || never_equal(dims[1] / groups * groups, dims[1]))
    refuse(groups, " groups cannot share the channels of ", describe(x.value), " evenly");
  const Dim each = dims[1] / groups * product(std::span(dims).subspan(2));
  const Expr standard = standardized(reshaped(x.value, {dims[0], groups, each}), options.epsilon);
  Dims column(dims.size() - 1, 1);
  column[0] = dims[1];
  return with_affine(reshaped(standard, dims), options, {dims[1]}, column);
}

}  // namespace tutti
