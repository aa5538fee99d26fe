// Part of kernels.cpp and of image_kernels.cpp: loads and stores vectors of f32, which lie in
// memory as f32 or as the bits of bf16.

constexpr hn::ScalableTag<float> of_floats;
constexpr hn::ScalableTag<std::int32_t> of_bits;
constexpr hn::Rebind<std::int16_t, decltype(of_floats)> of_halves;
using Floats = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Floats load_floats(const float* from) { return hn::LoadU(of_floats, from); }
HWY_INLINE Floats load_floats(const std::uint16_t* from) {
  const auto halves = hn::LoadU(of_halves, reinterpret_cast<const std::int16_t*>(from));
  return hn::BitCast(of_floats, hn::ShiftLeft<16>(hn::PromoteTo(of_bits, halves)));
}

// Rounds as to_bf16 does.
HWY_INLINE Floats rounded_to_bf16(Floats x) {
  const auto bits = hn::BitCast(of_bits, x);
  const auto odd = hn::ShiftRight<16>(bits) & hn::Set(of_bits, 1);
  const auto rounded =
      hn::IfThenElse(hn::RebindMask(of_bits, x == x), bits + hn::Set(of_bits, 0x7FFF) + odd,
                     bits | hn::Set(of_bits, 0x400000));
  return hn::BitCast(of_floats, rounded & hn::Set(of_bits, -0x10000));
}

// The values must be those of bf16.
HWY_INLINE void store_exactly(Floats x, std::uint16_t* to) {
  hn::StoreU(hn::DemoteTo(of_halves, hn::ShiftRight<16>(hn::BitCast(of_bits, x))), of_halves,
             reinterpret_cast<std::int16_t*>(to));
}

HWY_INLINE void store_floats(Floats x, float* to) { hn::StoreU(x, of_floats, to); }
HWY_INLINE void store_floats(Floats x, std::uint16_t* to) { store_exactly(rounded_to_bf16(x), to); }
