// Random integers, made from uniform floats. They draw in f64, whose 53 bits leave no bias that a
// run could show. Such a draw u is below 1 by enough that u x rounds to less than x.
#include "compile/ops/build.hpp"

namespace tutti {

using namespace detail;

Expr randint(std::int64_t low, std::int64_t high, std::vector<Dim> dims, DType dtype,
             std::source_location where) {
  const LocationScope location("randint", where);
  if (!is_integer(dtype)) refuse("it gives u8, i32 or i64, not ", dtype, "; use cast");
  if (low >= high) refuse("there is no integer in [", low, ", ", high, "); low must be below high");
  if (!represent(Number(low), dtype) || !represent(Number(high - 1), dtype))
    refuse("the range [", low, ", ", high, ") does not fit ", dtype, "; ask for a wider dtype");
  std::int64_t count = 0;
  if (__builtin_sub_overflow(high, low, &count))
    refuse("the range [", low, ", ", high, ") must hold fewer than 2^63 integers");
  Expr offset = cast(uniform(dims, DType::f64) * static_cast<double>(count), DType::i64);
  if (count > 1 << 24) {
    // One draw would favour some of so many integers, or skip them. A second evens that out.
    const Expr shift = cast(uniform(std::move(dims), DType::f64) * 0x1p53, DType::i64);
    offset = remainder(offset - shift, count);
  }
  return cast(offset + low, dtype);
}

// Finds the first class at which the running sum of the weights exceeds a uniform share of their
// total. A class of weight zero adds nothing to the sum, and so is never the first.
Expr categorical(Arg logits, Axis axis) {
  const LocationScope location("categorical", logits);
  require_float(logits.value);
  const Expr top = max(logits, axis, true);
  const Expr sums = cumsum(cast(exp(logits - top), DType::f64), axis);
  const Expr draw = make(op::Uniform{DType::f64, top.dims(), type_of(top).rows.most_inner});
  const Expr drawn = argmax(sums > draw * max(sums, axis, true), axis);
  // Logits that give no probabilities fail the call, by way of an index that is out of range.
  const op::Take check{0, false,
                       "the largest of some logits is NaN or infinite, which gives the class"};
  const Dim classes = logits.value.dims()[resolve(axis, logits.value)];
  return make(check, {arange(classes), where(isfinite(squeeze(top, axis)), drawn, -1)});
}

}  // namespace tutti
