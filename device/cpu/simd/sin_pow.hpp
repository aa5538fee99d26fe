// Part of kernels.cpp: sin, cos and pow on f32. Each has a fast formula for ordinary arguments,
// which the compiler vectorises, and falls back on the C library for the rest. The coefficients for
// the sine are S. L. Moshier's (Cephes).

constexpr double wide_rounder = 0x1.8p52;  // As `rounder` in math.hpp, for doubles.

// sin(x + quarters pi / 2), which is the cosine for one quarter. Let x = n pi / 2 + r, where
// |r| <= pi / 4. The result is sin r, cos r, -sin r or -cos r, as n + quarters is 0, 1, 2 or 3
// modulo 4. With two fitted polynomials,
//   sin r = r + r^3 odd(r^2)      cos r = 1 - r^2 / 2 + r^4 even(r^2)
template <int quarters>
struct Sine {
  static HWY_INLINE bool in_fast_range(float x, float /*y*/) { return std::fabs(x) <= 0x1p16F; }
  static float fallback(float x, float /*y*/) { return quarters == 0 ? std::sin(x) : std::cos(x); }

  static HWY_INLINE float fast(float x, float /*y*/) {
    // x may lie very near a multiple of pi / 2, so r is found in double precision, with pi / 2 in
    // two parts. The first has 33 bits and n at most 16, so their product is exact.
    const double n = x * 0.6366197723675814 + wide_rounder - wide_rounder;
    const auto r = static_cast<float>(x - n * 1.5707963267341256 - n * 6.077100506506192e-11);
    const int quadrant = static_cast<int>(n) + quarters;
    const float z = r * r;
    const float odd = (-1.9515295891e-4F * z + 8.3321608736e-3F) * z - 1.6666654611e-1F;
    const float even = (2.4433157118e-5F * z - 1.3887316255e-3F) * z + 4.1666645683e-2F;
    const float size = (quadrant & 1) != 0 ? even * z * z - 0.5F * z + 1
                       : x == 0            ? x
                                           : odd * z * r + r;
    return (quadrant & 2) != 0 ? -size : size;
  }
};

struct Power {
  static HWY_INLINE bool in_fast_range(float x, float y) {
    const bool finite_power = std::fabs(y) < infinity;
    const bool normal_base = x >= std::numeric_limits<float>::min();
    return normal_base & (x < infinity) & finite_power;
  }
  static float fallback(float x, float y) { return std::pow(x, y); }

  // x^y = 2^(y log2 x), in double precision, because y magnifies the error of the logarithm.
  //
  // Let x = 2^exponent m, with m between sqrt(1/2) and sqrt(2). Then s = (m - 1) / (m + 1) is
  // within 0.172 of zero, and ln m = 2 atanh(s) = 2s (1 + s^2/3 + s^4/5 + ...). The first term
  // that is left out, s^14 / 15, is under 2e-12.
  //
  // The power is clamped to where f32 has underflowed or overflowed, and split into a whole n and
  // the rest. 2^n is built from its exponent bits. 2^rest is the Taylor series of exp, whose
  // argument is within 0.347 of zero, so that the first term left out is under 1e-11.
  static HWY_INLINE float fast(float x, float y) {
    const auto bits = std::bit_cast<std::int32_t>(x);
    const std::int32_t exponent = (bits - std::bit_cast<std::int32_t>(0.70710678F)) >> 23;
    const double near_one = std::bit_cast<float>(bits - exponent * (1 << 23));
    const double s = (near_one - 1) / (near_one + 1);
    double series = 0;
    HWY_UNROLL(7)
    for (int k = 13; k > 0; k -= 2) series = series * (s * s) + 1.0 / k;
    const double wanted = y * (exponent + 2 * std::numbers::log2e * s * series);
    const double power = wanted < -160 ? -160 : wanted > 130 ? 130 : wanted;
    const double shifted = power + wide_rounder;
    const double rest = (power - (shifted - wide_rounder)) * std::numbers::ln2;
    double growth = 1;
    HWY_UNROLL(9)
    for (int k = 9; k > 0; --k) growth = growth * (rest * (1.0 / k)) + 1;
    const auto scale = std::bit_cast<double>((std::bit_cast<std::uint64_t>(shifted) + 1023) << 52);
    return static_cast<float>(growth * scale);
  }
};

// A MapKernel. Both loops give an element the same result, so none depends on its neighbours.
template <class Function>
void map_with_fallback(void* to, const void* first, const void* second, const void* /*c*/,
                       int64_t count) {
  const auto* x = static_cast<const float*>(first);
  const auto* y = static_cast<const float*>(second);
  auto* out = static_cast<float*>(to);
  int out_of_range = 0;
  for (int64_t i = 0; i < count; ++i) out_of_range |= Function::in_fast_range(x[i], y[i]) ? 0 : 1;
  if (out_of_range == 0) {
    for (int64_t i = 0; i < count; ++i) out[i] = Function::fast(x[i], y[i]);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    out[i] = Function::in_fast_range(x[i], y[i]) ? Function::fast(x[i], y[i])
                                                 : Function::fallback(x[i], y[i]);
  }
}
