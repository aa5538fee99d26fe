// Part of image_kernels.cpp: the transforms of Winograd's convolution along one axis, which come
// from Toom-Cook multiplication of polynomials.
//
// Take the taps g and a tile h as the coefficients of polynomials. Their product s = g h has
// side = taps + tile - 1 coefficients, so its values at `side` points determine it. One point is
// infinity, where a polynomial's value is its leading coefficient. Let M(x) be the product of
// (x - p) over the finite points, and M_p(x) = M(x) / (x - p). Lagrange's interpolation is then
//   s(x) = s(infinity) M(x) + the sum over p of s(p) M_p(x) / M_p(p).
// Now take the dot product of the coefficients of both sides with the inputs d:
//   the sum of h[i] g[k] d[i + k] = the sum over the points of h(p) g(p) scale[p] D[p],
// where D[p] is the dot product of d with M_p and scale[p] = 1 / M_p(p); at infinity, with M and 1.
// The factor of h[i] on the left is the correlation y[i], and with h = dy the factor of g[k] is the
// weight gradient. So, with ' for the transpose of a linear map, and D = interpolate'(d),
//   y  = evaluate'(scale * evaluate(g)  * D)
//   dg = evaluate'(scale * evaluate(dy) * D).
// Each takes `side` multiplications of data by data, instead of tile * taps.
//
// The points are 0, pairs of p and -p, and infinity, in that order. A pair shares the sums of its
// even and of its odd terms. With u = x^2, M(x) = x A(u), where A is the product of (u - p^2) over
// the pairs. If A_p is A without the factor for p, then
//   M_0 = A(u)      M_p = (u + p x) A_p(u)      M_-p = (u - p x) A_p(u)
// and the scale of both p and -p is 1 / (2 p^2 A_p(p^2)).

template <int side>
struct Points {
  static constexpr int pairs = side / 2 - 1;
  using Polynomial = std::array<double, pairs + 1>;

  // For a side of 6, two points that are nearly reciprocals give about a third of the rounding
  // error of the customary 1 and 2. All the points are exact in binary.
  static constexpr double point(int pair) {
    return side == 6 ? std::array{0.625, 1.5}[pair] : std::array{1.0, 0.5, 2.0}[pair];
  }

  // The coefficients of A_p in u, from the lowest. With -1 it skips no pair, and gives A.
  static constexpr Polynomial product_without(int skipped) {
    Polynomial product{1};
    for (int pair = 0; pair < pairs; ++pair) {
      if (pair == skipped) continue;
      for (int k = pairs; k >= 0; --k) {
        product[k] = (k > 0 ? product[k - 1] : 0) - product[k] * point(pair) * point(pair);
      }
    }
    return product;
  }

  constexpr Points() {
    all = product_without(-1);
    scales[0] = 1 / all[0];
    scales[side - 1] = 1;
    for (int pair = 0; pair < pairs; ++pair) {
      others[pair] = product_without(pair);
      powers[pair][0] = 1;
      for (int k = 1; k < side; ++k) powers[pair][k] = powers[pair][k - 1] * point(pair);
      double slope = 0;
      for (int k = 0; k < pairs; ++k) slope += 2 * others[pair][k] * powers[pair][2 * k + 2];
      scales[2 * pair + 1] = scales[2 * pair + 2] = 1 / slope;
    }
  }

  Polynomial all{};                                      // A
  std::array<Polynomial, pairs> others{};                // A_p
  std::array<std::array<double, side>, pairs> powers{};  // p^k
  std::array<double, side> scales{};
};

template <int side>
constexpr Points<side> points;

// The factors are constants once the loops are unrolled, so the choices cost nothing.
HWY_INLINE Floats times(double factor, Floats x) {
  return factor == 1 ? x : hn::Set(d, static_cast<float>(factor)) * x;
}
HWY_INLINE Floats plus_times(Floats sum, double factor, Floats x) {
  return factor == 1 ? sum + x : hn::MulAdd(hn::Set(d, static_cast<float>(factor)), x, sum);
}

// Evaluates a polynomial of `terms` coefficients at the points: g(+-p) = even(p^2) +- p odd(p^2).
template <int terms, int side>
struct Evaluate {
  static constexpr int ins = terms;
  static constexpr int outs = side;

  static HWY_INLINE void apply(const Floats* in, Floats* out) {
    out[0] = in[0];
    out[side - 1] = in[terms - 1];
    HWY_UNROLL(3)
    for (int pair = 0; pair < Points<side>::pairs; ++pair) {
      const auto& powers = points<side>.powers[pair];
      Floats halves[2] = {in[0], in[1]};
      HWY_UNROLL(3)
      for (int k = 2; k < terms; ++k) {
        halves[k % 2] = plus_times(halves[k % 2], powers[k - k % 2], in[k]);
      }
      out[2 * pair + 1] = plus_times(halves[0], powers[1], halves[1]);
      out[2 * pair + 2] = plus_times(halves[0], -powers[1], halves[1]);
    }
  }
};

// out[k] is the sum over the points of p^k in[p]. With `of_magnitudes` it never subtracts, so that
// from magnitudes it gives the sum of the magnitudes of the terms behind each result.
template <int terms, int side, bool of_magnitudes = false>
struct EvaluateTransposed {
  static constexpr int ins = side;
  static constexpr int outs = terms;

  static HWY_INLINE void apply(const Floats* in, Floats* out) {
    HWY_UNROLL(3)
    for (int pair = 0; pair < Points<side>::pairs; ++pair) {
      const Floats sum = in[2 * pair + 1] + in[2 * pair + 2];
      const Floats halves[2] = {sum, of_magnitudes ? sum : in[2 * pair + 1] - in[2 * pair + 2]};
      HWY_UNROLL(5)
      for (int k = 0; k < terms; ++k) {
        const double power = points<side>.powers[pair][k];
        out[k] = pair == 0 ? times(power, halves[k % 2]) : plus_times(out[k], power, halves[k % 2]);
      }
    }
    out[0] = out[0] + in[0];
    out[terms - 1] = out[terms - 1] + in[side - 1];
  }
};

// Computes D from the inputs d.
template <int side>
struct InterpolateTransposed {
  static constexpr int ins = side;
  static constexpr int outs = side;
  static constexpr int pairs = Points<side>::pairs;

  // The dot product of every second input with a polynomial in u whose leading coefficient is 1.
  template <int degree>
  static HWY_INLINE Floats weigh(const typename Points<side>::Polynomial& by, const Floats* in) {
    Floats sum = in[2 * degree];
    HWY_UNROLL(3)
    for (int k = 0; k < degree; ++k) sum = plus_times(sum, by[k], in[2 * k]);
    return sum;
  }

  static HWY_INLINE void apply(const Floats* in, Floats* out) {
    out[0] = weigh<pairs>(points<side>.all, in);
    out[side - 1] = weigh<pairs>(points<side>.all, in + 1);
    HWY_UNROLL(3)
    for (int pair = 0; pair < pairs; ++pair) {
      const Floats odd = weigh<pairs - 1>(points<side>.others[pair], in + 1);
      const Floats even = weigh<pairs - 1>(points<side>.others[pair], in + 2);
      out[2 * pair + 1] = plus_times(even, points<side>.powers[pair][1], odd);
      out[2 * pair + 2] = plus_times(even, -points<side>.powers[pair][1], odd);
    }
  }
};

// Applies a transform along both axes of the square that `load(row, column)` gives, and hands the
// result to `store(row, column, value)`.
template <class Transform, class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  constexpr int ins = Transform::ins;
  constexpr int outs = Transform::outs;
  Floats half_done[ins][outs];
  Floats in[ins];
  Floats out[outs];
  HWY_UNROLL(8)
  for (int i = 0; i < ins; ++i) {
    HWY_UNROLL(8)
    for (int j = 0; j < ins; ++j) in[j] = load(i, j);
    Transform::apply(in, half_done[i]);
  }
  HWY_UNROLL(8)
  for (int j = 0; j < outs; ++j) {
    HWY_UNROLL(8)
    for (int i = 0; i < ins; ++i) in[i] = half_done[i][j];
    Transform::apply(in, out);
    HWY_UNROLL(8)
    for (int i = 0; i < outs; ++i) store(i, j, out[i]);
  }
}
