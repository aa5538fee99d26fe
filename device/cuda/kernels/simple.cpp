// Kernels of fixed source, with one thread for each element of the output: iota, random numbers,
// concatenation and a plain matmul.
#include <numeric>

#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {

using std::int64_t;

KernelCalls kernels_for(const work::Iota& work) {
  if (work.count == 0) return {};
  const auto per_row = [&](work::RowsBefore kind) {
    return work.rows_before == kind ? work.per_row : 0;
  };
  return {KernelBuilder("iota")
              .type("T", work.dtype)
              .pointer("T* out", 0)
              .pointer("const MicroBatch* micro_batch", micro_batch_address)
              .integer("count", work.count)
              .integer("in_team", per_row(work::RowsBefore::in_team))
              .integer("in_worker", per_row(work::RowsBefore::in_worker))
              .finish(R"(
  const i64 first = in_team * micro_batch->first_in_team + in_worker * micro_batch->first_in_worker;
  EACH(i64, e, count) out[e] = T(first + e);)",
                      blocks_for(work.count))};
}

// Gives the bits that device/philox.hpp defines.
KernelCalls kernels_for(const work::Uniform& work) {
  const auto [outer, rows, inner] = work.extents;
  const int64_t count = outer * rows * inner;
  if (count == 0) return {};
  return {KernelBuilder("uniform")
              .type("T", f32_or_f64(work.dtype, DType::f32, DType::f64))
              .pointer("const u64* rows", work.indexed ? 0 : immediate)
              .pointer("T* out", work.indexed ? 1 : 0)
              .pointer("const MicroBatch* micro_batch", micro_batch_address)
              .integer("count", count)
              .integer("inner", inner)
              .integer("own", rows * inner)
              .integer("whole", work.team_rows * inner)
              .integer("per_row", work.per_row ? inner : 0)
              .integer("ordinal", work.ordinal)
              .finish(R"(
  const u64 key = micro_batch->random_key, first = per_row * micro_batch->first_in_team;
  EACH(i64, e, count) {
    const u64 within = rows ? rows[e % own / inner] * inner + e % inner : first + e % own;
    const u64 position = e / own * whole + within, block = position / (16 / sizeof(T));
    u32 w0 = u32(block), w1 = u32(block >> 32), w2 = u32(ordinal), w3 = 0;
    u32 key0 = u32(key), key1 = u32(key >> 32);
    for (int turn = 0; turn < 10; ++turn, key0 += 0x9E3779B9u, key1 += 0xBB67AE85u) {
      const u64 a = 0xD2511F53ull * w0, b = 0xCD9E8D57ull * w2;
      w0 = u32(b >> 32) ^ w1 ^ key0;
      w1 = u32(b);
      w2 = u32(a >> 32) ^ w3 ^ key1;
      w3 = u32(a);
    }
    const bool upper = position & (8 / sizeof(T));
    const u32 low = upper ? w2 : w0, high = upper ? w3 : w1;
    if (sizeof(T) == 4) {
      out[e] = T((position & 1 ? high : low) >> 8) * T(1.0 / (1 << 24));
    } else {
      out[e] = T((u64(high) << 32 | low) >> 11) * T(1.0 / (1ull << 53));
    }
  })",
                      blocks_for(count))};
}

KernelCalls kernels_for(const work::Concat& work) {
  const int64_t whole = std::reduce(work.lengths.begin(), work.lengths.end());
  const auto element = static_cast<int64_t>(size_of(work.dtype));
  const auto parts = static_cast<int>(work.lengths.size());
  KernelCalls calls;
  int64_t start = 0;
  for (int part = 0; part < parts; start += work.lengths[part++]) {
    const int64_t count = work.outer * work.lengths[part];
    if (count == 0) continue;
    calls.push_back(KernelBuilder("concat")
                        .type("T", work.dtype)
                        .pointer("const T* __restrict__ in", part)
                        .pointer("T* __restrict__ out", parts, start * element)
                        .integer("count", count)
                        .integer("own", work.lengths[part])
                        .integer("whole", whole)
                        .finish("\n  EACH(i64, e, count) out[e / own * whole + e % own] = in[e];",
                                blocks_for(count)));
  }
  return calls;
}

KernelCalls kernels_for(const work::Matmul& work) {
  const int64_t count = work.batch * work.m * work.n;
  if (work.k == 0 && work.accumulate) return {};
  if (count == 0 || work.k == 0) return zero_fill(work.dtype, 2, count);
  return {KernelBuilder("matmul")
              .type("T", work.dtype)
              .pointer("const T* __restrict__ a", 0)
              .pointer("const T* __restrict__ b", 1)
              .pointer("T* __restrict__ out", 2)
              .integer("count", count)
              .integer("m", work.m)
              .integer("k", work.k)
              .integer("n", work.n)
              .integer("adds", work.accumulate)
              .integer("a_row", work.transpose_a ? 1 : work.k)
              .integer("a_step", work.transpose_a ? work.m : 1)
              .integer("b_column", work.transpose_b ? work.k : 1)
              .integer("b_step", work.transpose_b ? 1 : work.n)
              .finish(R"(
  EACH(i64, e, count) {
    const i64 batch = e / n / m;
    const T* row = a + batch * m * k + e / n % m * a_row;
    const T* column = b + batch * k * n + e % n * b_column;
    T total = adds ? out[e] : T(0);
    for (i64 p = 0; p < k; ++p) total = plus(total, times(row[p * a_step], column[p * b_step]));
    out[e] = total;
  })",
                      blocks_for(count))};
}

KernelCalls zero_fill(DType dtype, int buffer, int64_t count) {
  return kernels_for(work::Elementwise{{count}, buffer, {{dtype, Number(0)}}, {0}});
}

KernelCall row_copier(DType unit, int64_t count, int64_t width) {
  return KernelBuilder("copy_rows")
      .type("T", unit)
      .pointer("const T* __restrict__ in", 0)
      .pointer("T* __restrict__ out", 1)
      .pointer("const i64* __restrict__ rows", scratch_address)
      .integer("count", count * width)
      .integer("width", width)
      .finish(R"(
  EACH(i64, e, count) {
    const i64* pair = rows + e / width * 2;
    out[pair[1] * width + e % width] = in[pair[0] * width + e % width];
  })",
              blocks_for(count * width));
}

KernelCall micro_batch_setter() {
  return KernelBuilder("set_micro_batch")
      .pointer("MicroBatch* micro_batch", micro_batch_address)
      .integer("key", 0)
      .integer("in_team", 0)
      .integer("in_worker", 0)
      .finish("\n  if (threadIdx.x == 0) *micro_batch = MicroBatch{u64(key), in_team, in_worker};",
              1);
}

}  // namespace tutti::detail::cuda
