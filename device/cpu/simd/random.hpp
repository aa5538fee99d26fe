// Part of kernels.cpp: runs Philox on many counters at once. It gives the bits of
// device/philox.hpp.

// Writes the four words of each of `count` counters. It may round `count` up to a multiple of 16.
void philox_words(std::uint32_t* words, std::uint64_t key, std::uint32_t ordinal,
                  std::uint64_t first, int64_t count) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < count; ++i) {
    const std::uint64_t block = first + i;
    const PhiloxWords result = philox(
        {static_cast<std::uint32_t>(block), static_cast<std::uint32_t>(block >> 32), ordinal, 0},
        key);
    std::memcpy(words + 4 * i, result.data(), sizeof result);
  }
#else
  // Each word is the low half of a 64-bit lane, which is all that MulEven reads. The rest is junk.
  constexpr hn::ScalableTag<std::uint64_t> d;
  constexpr hn::ScalableTag<std::uint32_t> halves;
  constexpr int64_t width = lanes<std::uint64_t>;
  constexpr int chains = 2;  // Independent states hide the latency of the multiplications.
  for (int64_t i = 0; i < count; i += chains * width) {
    hn::Vec<decltype(d)> state[chains][4];
    for (int j = 0; j < chains; ++j) {
      state[j][0] = hn::Iota(d, 0) + hn::Set(d, first + i + j * width);
      state[j][1] = hn::ShiftRight<32>(state[j][0]);
      state[j][2] = hn::Set(d, ordinal);
      state[j][3] = hn::Zero(d);
    }
    for (std::uint64_t round = 0; round < 10; ++round) {
      const auto key0 = hn::Set(d, key + round * 0x9E3779B9);
      const auto key1 = hn::Set(d, (key >> 32) + round * 0xBB67AE85);
      for (auto& w : state) {
        const auto a = hn::MulEven(hn::BitCast(halves, w[0]), hn::Set(halves, 0xD2511F53));
        const auto b = hn::MulEven(hn::BitCast(halves, w[2]), hn::Set(halves, 0xCD9E8D57));
        w[0] = hn::ShiftRight<32>(b) ^ (w[1] ^ key0);
        w[1] = b;
        w[2] = hn::ShiftRight<32>(a) ^ (w[3] ^ key1);
        w[3] = a;
      }
    }
    const auto low = hn::Set(d, 0xFFFFFFFF);
    for (int j = 0; j < chains; ++j) {
      const auto& w = state[j];
      hn::StoreInterleaved2((w[0] & low) | hn::ShiftLeft<32>(w[1]),
                            (w[2] & low) | hn::ShiftLeft<32>(w[3]), d,
                            reinterpret_cast<std::uint64_t*>(words + 4 * (i + j * width)));
    }
  }
#endif
}

template <class T>
void random_numbers(void* to, std::uint64_t key, std::uint32_t ordinal, std::uint64_t first,
                    int64_t count, [[maybe_unused]] float threshold) {
  constexpr int64_t per_counter = std::is_same_v<T, double> ? 2 : 4;
  constexpr int64_t counters = 128;
  HWY_ALIGN std::uint32_t words[4 * counters];
  auto* out = static_cast<T*>(to);
  while (count > 0) {
    const auto skipped = static_cast<int64_t>(first % per_counter);
    const int64_t taken = std::min(count, counters * per_counter - skipped);
    philox_words(words, key, ordinal, first / per_counter,
                 (skipped + taken + per_counter - 1) / per_counter);
    for (int64_t i = 0; i < taken; ++i) {
      const int64_t at = skipped + i;
      if constexpr (per_counter == 4) {
        const float number =
            static_cast<float>(static_cast<std::int32_t>(words[at] >> 8)) * 0x1p-24F;
        out[i] =
            std::is_same_v<T, float> ? static_cast<T>(number) : static_cast<T>(number >= threshold);
      } else {
        const std::uint64_t bits = std::uint64_t{words[2 * at + 1]} << 32 | words[2 * at];
        out[i] = static_cast<double>(static_cast<int64_t>(bits >> 11)) * 0x1p-53;
      }
    }
    out += taken;
    first += taken;
    count -= taken;
  }
}

RandomKernel find_random(DType dtype) {
  if (dtype == DType::boolean) return random_numbers<std::uint8_t>;
  return f32_or_f64(dtype, random_numbers<float>, random_numbers<double>);
}
