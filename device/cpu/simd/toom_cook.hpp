// Part of image_kernels.cpp: the transforms of Toom-Cook convolution along one axis.
//
// A polynomial is evaluated at `side` points: 0, pairs of p and -p, and infinity, in that order. A
// pair shares its even and its odd terms. With d for inputs and g for taps, a correlation is
//   evaluate'(interpolate'(d) * evaluate(g) * scale),
// where ' marks the transpose of a linear map.

template <int side>
struct Points {
  static constexpr int pairs = side / 2 - 1;
  using Polynomial = std::array<double, pairs + 1>;

  // Near reciprocals round about a third as much as the customary 1 and 2, and these are exact.
  static constexpr double point(int pair) {
    return side == 6 ? std::array{0.625, 1.5}[pair] : std::array{1.0, 0.5, 2.0}[pair];
  }

  // The product of (u - p * p) over all pairs but one.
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

  Polynomial all{};
  std::array<Polynomial, pairs> others{};
  std::array<std::array<double, side>, pairs> powers{};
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

// With `of_magnitudes` it never subtracts, and so gives the size of the terms behind each result.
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

template <int side>
struct InterpolateTransposed {
  static constexpr int ins = side;
  static constexpr int outs = side;
  static constexpr int pairs = Points<side>::pairs;

  // Weights every second input by a polynomial whose leading coefficient is 1.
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
