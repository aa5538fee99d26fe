// Part of image_kernels.cpp: helpers for vectors of f32, which the other parts use.

constexpr hn::ScalableTag<float> d;
constexpr int lanes = hn::MaxLanes(d);

// Hides a value from the optimiser. In unrolled loops the compiler would otherwise work out every
// address ahead, which takes more registers than there are.
template <class T>
HWY_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Loads and stores the first `count` lanes of a vector, and touches no memory beyond them.
class PartialVector {
 public:
  HWY_INLINE explicit PartialVector(int64_t count)
      : count_(std::min<int64_t>(count, lanes)), mask_(hn::FirstN(d, count_)) {}

  HWY_INLINE Floats load(const float* from) const {
    if constexpr (has_masks) return hn::MaskedLoad(mask_, d, from);
    if (is_whole()) return hn::LoadU(d, from);
    float copy[lanes] = {};
    std::copy_n(from, count_, copy);
    return hn::LoadU(d, copy);
  }

  HWY_INLINE void store(Floats value, float* to) const {
    if (!has_cheap_masks && is_whole()) return hn::StoreU(value, d, to);
    if constexpr (has_masks) return hn::BlendedStore(value, mask_, d, to);
    float copy[lanes];
    hn::StoreU(value, d, copy);
    std::copy_n(copy, count_, to);
  }

 private:
  static constexpr bool has_cheap_masks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
  static constexpr bool has_masks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

  bool is_whole() const { return lanes == 1 || count_ == lanes; }

  int64_t count_;
  hn::Mask<decltype(d)> mask_;
};

// Notes whether all the values that it has seen are finite: x - x is zero if so, and NaN if not.
class FiniteCheck {
 public:
  HWY_INLINE FiniteCheck() : nans_(hn::Zero(d)) {}
  HWY_INLINE void see(Floats value) { nans_ = hn::Or(nans_, hn::Sub(value, value)); }
  HWY_INLINE bool passed() const { return hn::AllTrue(d, nans_ == hn::Zero(d)); }

 private:
  Floats nans_;
};

// Transposes the square that `lanes` vectors form. A round moves the even elements before the odd,
// which rotates each element's index (row, column) by one bit. log2(lanes) rounds swap the two.
HWY_INLINE void transpose([[maybe_unused]] Floats* rows) {
#if HWY_TARGET != HWY_SCALAR
  HWY_UNROLL(4)
  for (int round = 0; 1 << round < lanes; ++round) {
    Floats dealt[lanes];
    HWY_UNROLL(8)
    for (int i = 0; i < lanes / 2; ++i) {
      dealt[i] = hn::ConcatEven(d, rows[2 * i + 1], rows[2 * i]);
      dealt[i + lanes / 2] = hn::ConcatOdd(d, rows[2 * i + 1], rows[2 * i]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < lanes; ++i) rows[i] = dealt[i];
  }
#endif
}
