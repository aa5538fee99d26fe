#include "bench/fma.hpp"

#include <cstring>

namespace tutti::app::bench {
namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

// The compiler can neither know what is read from these nor drop what is written.
volatile float opaque_half = 0.5F;
volatile float sink;

template <class Vector, int count>
[[gnu::always_inline]] inline void use(const Vector (&vectors)[count]) {
  Vector total{};
#pragma GCC unroll 32
  for (const Vector& vector : vectors) total += vector;
  for (std::size_t lane = 0; lane < sizeof total / sizeof(float); ++lane) sink = total[lane];
}

// Each chain of multiply-adds must wait for its own last result. To keep every FMA unit busy, there
// are more independent chains than the number of units times their latency in cycles.
template <class Vector, int chains>
[[gnu::always_inline]] inline double multiply_add() {
  constexpr int turns = 12'000'000 / chains;
  const Vector factor = Vector{} + opaque_half;
  const Vector term = Vector{} + opaque_half;
  Vector values[chains];
#pragma GCC unroll 32
  for (Vector& value : values) value = Vector{} + opaque_half;
  for (int turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 32
    for (Vector& value : values) value = value * factor + term;
  }
  use(values);
  return 2.0 * turns * sizeof values / sizeof(float);
}

template <class Vector>
[[gnu::always_inline]] inline void read(std::span<const std::byte> bytes) {
  Vector sums[8]{};
  for (const std::byte* at = bytes.data(); at != bytes.data() + bytes.size();) {
#pragma GCC unroll 8
    for (Vector& sum : sums) {
      Vector next;
      std::memcpy(&next, at, sizeof next);
      sum += next;
      at += sizeof next;
    }
  }
  use(sums);
}

#if defined(__x86_64__)
constexpr int baseline_chains = 12;  // SSE has only 16 vector registers.

[[gnu::target("avx512f")]] double multiply_add_512() { return multiply_add<Floats16, 24>(); }
[[gnu::target("avx512f")]] void read_512(std::span<const std::byte> from) { read<Floats16>(from); }
[[gnu::target("avx2,fma")]] double multiply_add_256() { return multiply_add<Floats8, 12>(); }
[[gnu::target("avx2,fma")]] void read_256(std::span<const std::byte> from) { read<Floats8>(from); }
#else
constexpr int baseline_chains = 24;
#endif

double multiply_add_128() { return multiply_add<Floats4, baseline_chains>(); }
void read_128(std::span<const std::byte> from) { read<Floats4>(from); }

}  // namespace

Loops widest_loops() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return {512, multiply_add_512, read_512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return {256, multiply_add_256, read_256};
#endif
  return {128, multiply_add_128, read_128};
}

}  // namespace tutti::app::bench
