// Dispatch on a dtype refuses what it has no case for, and the 16-bit floats convert exactly.
#include "core/dtype.hpp"

#include <doctest/doctest.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/half.hpp"

namespace tutti::detail {
namespace {

std::vector<std::uint16_t> all_halves() {
  std::vector<std::uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  return halves;
}

}  // namespace

TEST_CASE("a dtype never falls into the branch of another") {
  const auto unknown = static_cast<DType>(8);
  CHECK_THROWS_AS(size_of(unknown), Error);
  CHECK_THROWS_AS(is_float(unknown), Error);
  CHECK_THROWS_AS(is_integer(unknown), Error);
  CHECK_THROWS_AS(f32_or_f64(unknown, 32, 64), Error);
  CHECK_THROWS_AS(f32_or_f64(DType::i64, 32, 64), Error);
  CHECK(f32_or_f64(DType::f32, 32, 64) == 32);
  CHECK(f32_or_f64(DType::f64, 32, 64) == 64);
}

TEST_CASE("every f16 widens to the value that IEEE 754 defines") {
  const std::vector<std::uint16_t> halves = all_halves();
  std::vector<float> values(halves.size());
  for (const std::uint16_t bits : halves)
    values[bits] = static_cast<float>(std::bit_cast<Float16>(bits));
  int wrong = 0;
  for (const std::uint16_t bits : halves) {
    const int exponent = bits >> 10 & 31;
    const auto fraction = static_cast<float>(bits & 1023);
    float size =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
    if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
    const std::uint32_t expected = std::bit_cast<std::uint32_t>(size) | (bits & 0x8000U) << 16;
    wrong += std::bit_cast<std::uint32_t>(values[bits]) != expected;
  }
  CHECK(wrong == 0);
}

TEST_CASE("every bf16 survives a round trip, except that a NaN becomes quiet") {
  std::vector<std::uint16_t> halves = all_halves();
  std::vector<float> values(halves.size());
  from_bf16(halves.data(), values);
  std::vector<std::uint16_t> back(halves.size());
  to_bf16(values, back.data());
  for (std::uint16_t& bits : halves) bits |= (bits & 0x7FFF) > 0x7F80 ? 0x40 : 0;
  CHECK(back == halves);
}

}  // namespace tutti::detail
