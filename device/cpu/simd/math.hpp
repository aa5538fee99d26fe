// Part of kernels.cpp: transcendental functions on vectors of f32, good to a few units in the last
// place for every argument. Each reduces its argument to a short interval by an identity, and there
// evaluates a polynomial that was fitted to minimise the largest error. The coefficients are
// therefore near those of the Taylor series, but not equal. They are S. L. Moshier's (Cephes), and
// for erf N. Juffa's.

constexpr hn::ScalableTag<float> f32;
constexpr hn::ScalableTag<std::int32_t> i32;

constexpr float infinity = std::numeric_limits<float>::infinity();
// ln 2 = high + low (Cody and Waite). The high part has 9 bits, so its product with an exponent is
// exact.
constexpr float ln2_high = 0.693359375F;
constexpr float ln2_low = -2.12194440e-4F;
// Floats near 1.5 * 2^23 are 1 apart, so adding this rounds to an integer, held in the low bits.
constexpr float rounder = 0x1.8p23F;

HWY_INLINE Floats splat(float value) { return hn::Set(f32, value); }

// Horner's rule. The coefficients start with that of the highest power.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  Floats sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

// Returns x 2^n for a whole n. 2^n may be out of range where the result is not, so without an
// instruction for this, it multiplies by two halves of the power, each built from its exponent
// bits.
HWY_INLINE Floats scaled(Floats x, Floats n) {
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_scalef_ps(x.raw, n.raw)};
#else
  const auto whole = hn::BitCast(i32, n + splat(rounder)) - hn::BitCast(i32, splat(rounder));
  const auto half = hn::ShiftRight<1>(whole);
  const auto bias = hn::Set(i32, 127);
  return x * hn::BitCast(f32, hn::ShiftLeft<23>(half + bias)) *
         hn::BitCast(f32, hn::ShiftLeft<23>(whole - half + bias));
#endif
}

// exp(x) = 2^n exp(r), where n = round(x / ln 2) and r = x - n ln 2, so that |r| <= ln 2 / 2. x
// must be from -104, where the result rounds to zero, to 89, where it has overflowed.
HWY_INLINE Floats exp_in_range(Floats x) {
  const Floats n = hn::MulAdd(x, splat(1.44269504F), splat(rounder)) - splat(rounder);
  const Floats r = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));
  return scaled(polynomial(r, 1.9875691500e-4F, 1.3981999507e-3F, 8.3334519073e-3F,
                           4.1665795894e-2F, 1.6666665459e-1F, 0.5F, 1.0F, 1.0F),
                n);
}

HWY_INLINE Floats at_most(Floats x, float limit) {  // NaN stays.
  return hn::IfThenElse(x > splat(limit), splat(limit), x);
}

// exp(x) for x up to 89. Lanes whose result is zero, such as masked logits, are computed on 0
// instead, because a multiplication that underflows is slow on some processors.
HWY_INLINE Floats exp_or_zero(Floats x) {
  const auto vanishes = x < splat(-104);
  return hn::IfThenZeroElse(vanishes, exp_in_range(hn::IfThenZeroElse(vanishes, x)));
}

HWY_INLINE Floats vector_exp(Floats x) { return exp_or_zero(at_most(x, 89)); }

// log(2^n (1 + f)) = n ln 2 + f + f^2 P(f), where P(f) is about -1/2 + f/3 - f^2/4 and so on. A
// subnormal x is first multiplied by 2^23, which makes it normal.
HWY_INLINE Floats vector_log(Floats x) {
  const auto subnormal = x < splat(std::numeric_limits<float>::min());
  const auto bits = hn::BitCast(i32, hn::IfThenElse(subnormal, x * splat(0x1p23F), x));
  // Subtracting the bits of sqrt(1/2) gives the n for which 1 + f is between sqrt(1/2) and sqrt(2).
  const auto exponent = hn::ShiftRight<23>(bits - hn::BitCast(i32, splat(0.70710678F)));
  const Floats f = hn::BitCast(f32, bits - hn::ShiftLeft<23>(exponent)) - splat(1);
  const Floats n = hn::ConvertTo(f32, exponent) - hn::IfThenElseZero(subnormal, splat(23));
  const Floats series = polynomial(f, 7.0376836292e-2F, -1.1514610310e-1F, 1.1676998740e-1F,
                                   -1.2420140846e-1F, 1.4249322787e-1F, -1.6668057665e-1F,
                                   2.0000714765e-1F, -2.4999993993e-1F, 3.3333331174e-1F, -0.5F);
  Floats y = hn::MulAdd(n, splat(ln2_high), f + hn::MulAdd(series, f * f, n * splat(ln2_low)));
  y = hn::IfThenElse(x < splat(infinity), y, x);
  y = hn::IfThenElse(x == splat(0), splat(-infinity), y);
  return hn::IfThenElse(x < splat(0), splat(std::numeric_limits<float>::quiet_NaN()), y);
}

// Rounding 1 + x to `sum` loses e = x - (sum - 1), and log(sum + e) is about log(sum) + e / sum.
HWY_INLINE Floats vector_log1p(Floats x) {
  const Floats sum = splat(1) + x;
  const Floats lost = (x - (sum - splat(1))) / sum;
  return vector_log(sum) + hn::IfThenElseZero(hn::IsFinite(lost), lost);
}

// Near zero, erf(x) = x + x P(x^2), where P(0) = 2 / sqrt(pi) - 1. Further out it is 1 - exp(x
// Q(x)), where Q is fitted to log(1 - erf(x)) / x. The function is odd.
HWY_INLINE Floats vector_erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats near = polynomial(x * x, -5.96761703e-4F, 4.99119423e-3F, -2.67681349e-2F,
                                 1.12819925e-1F, -3.76125336e-1F, 1.28379166e-1F);
  const Floats far = polynomial(size, -1.72853470e-5F, 3.83197126e-4F, -3.88396438e-3F,
                                2.42546219e-2F, -1.06777877e-1F, -6.34846687e-1F, -1.128717512F);
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.927734375F), hn::MulAdd(near, size, size),
                                          splat(1) - vector_exp(far * size)),
                           x);
}

// tanh(x) = 1 - 2 / (exp(2x) + 1), which rounds to 1 by 2x = 20. Near zero that subtraction would
// cancel, so there it is x + x^3 P(x^2), where P(0) is about -1/3. The function is odd.
HWY_INLINE Floats vector_tanh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats square = x * x;
  const Floats series = polynomial(square, -5.70498872745e-3F, 2.06390887954e-2F,
                                   -5.37397155531e-2F, 1.33314422036e-1F, -3.33332819422e-1F);
  const Floats near = hn::MulAdd(series * square, size, size);
  const Floats far = splat(1) - splat(2) / (exp_in_range(at_most(size + size, 20)) + splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.625F), near, far), x);
}

// With e = exp(-|x|), which cannot overflow, this is 1 / (1 + e) for x >= 0, and else e / (1 + e).
HWY_INLINE Floats vector_sigmoid(Floats x) {
  const Floats small = exp_or_zero(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (splat(1) + small);
}

// A MapKernel. The last elements go through a whole vector too, so no result depends on its
// position.
template <Floats (*function)(Floats)>
void map_vectors(void* to, const void* from, const void* /*b*/, const void* /*c*/, int64_t count) {
  const auto* in = static_cast<const float*>(from);
  auto* out = static_cast<float*>(to);
  int64_t i = 0;
  for (; i + lanes<float> <= count; i += lanes<float>) {
    hn::StoreU(function(hn::LoadU(f32, in + i)), f32, out + i);
  }
  if (i == count) return;
  float rest[lanes<float>] = {};
  std::memcpy(rest, in + i, (count - i) * sizeof(float));
  hn::StoreU(function(hn::LoadU(f32, rest)), f32, rest);
  std::memcpy(out + i, rest, (count - i) * sizeof(float));
}
