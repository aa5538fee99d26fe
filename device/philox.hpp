// Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC 2011). A number
// depends only on a key and its position, so it is the same however the rows are split. This file
// is the definition, and the faster version on each device must give the same bits.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

namespace tutti::detail {

using PhiloxWords = std::array<std::uint32_t, 4>;

constexpr PhiloxWords philox(PhiloxWords counter, std::uint64_t key) {
  auto key0 = static_cast<std::uint32_t>(key);
  auto key1 = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const std::uint64_t a = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t b = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<std::uint32_t>(b >> 32) ^ counter[1] ^ key0, static_cast<std::uint32_t>(b),
        static_cast<std::uint32_t>(a >> 32) ^ counter[3] ^ key1, static_cast<std::uint32_t>(a)};
  }
  return counter;
}

// Returns the key for all the random ops of one call.
constexpr std::uint64_t call_key(std::uint64_t seed, std::uint32_t function, std::uint64_t call) {
  const PhiloxWords words = philox(
      {static_cast<std::uint32_t>(call), static_cast<std::uint32_t>(call >> 32), function, 0},
      seed);
  return std::uint64_t{words[1]} << 32 | words[0];
}

// Returns the number in [0, 1) at `position` of random op `ordinal`. One counter gives 128 bits,
// which make four f32 or two f64. Each takes the top 24 or 53 of its bits, which is as many as its
// significand holds, so the scaling is exact and never gives 1.
template <class T>
constexpr T uniform_at(std::uint64_t key, std::uint32_t ordinal, std::uint64_t position) {
  constexpr std::uint64_t per_counter = 16 / sizeof(T);
  const std::uint64_t block = position / per_counter;
  const std::uint64_t lane = position % per_counter;
  const PhiloxWords words = philox(
      {static_cast<std::uint32_t>(block), static_cast<std::uint32_t>(block >> 32), ordinal, 0},
      key);
  if constexpr (std::is_same_v<T, float>) {
    return static_cast<float>(words[lane] >> 8) * 0x1p-24F;
  } else {
    const std::uint64_t bits = std::uint64_t{words[2 * lane + 1]} << 32 | words[2 * lane];
    return static_cast<double>(bits >> 11) * 0x1p-53;
  }
}

}  // namespace tutti::detail
