// Kernels of fixed source, with one thread for each element or pack of the output: iota, random
// numbers, concatenation and a plain matmul.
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

KernelCalls kernels_for(const work::Uniform& work) {
  const auto [outer, rows, inner] = work.extents;
  const int64_t count = outer * rows * inner;
  if (count == 0) return {};
  // A thread takes all four numbers of a counter, if they are always neighbours in the output.
  const int64_t run = work.indexed || work.per_row || work.team_rows != rows ? inner : count;
  const int pack = work.dtype != DType::f64 && run % 4 == 0 ? 4 : 1;
  return {KernelBuilder("uniform")
              .type("T", work.dtype)
              .type("Real", work.dtype == DType::f64 ? DType::f64 : DType::f32)
              .declare(cat("#define V ", pack))
              .number("threshold", DType::f32, Number(work.threshold))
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
  EACH(i64, pack, count / V) {
    const i64 e = pack * V, o = own == count ? 0 : e / own, rest = e - o * own;
    const u64 within = rows ? rows[rest / inner] * inner + e % inner : first + rest;
    const u64 position = o * whole + within, block = position / (16 / sizeof(Real));
    const Pack<u32, 4> bits = philox(key, block, u32(ordinal));
    Pack<T, V> numbers;
    UNROLLED for (int k = 0; k < V; ++k) {
      const int lane = V == 4 ? k : position % 4;
      const bool upper = lane & (8 / sizeof(Real));
      const u32 low = upper ? bits.at[2] : bits.at[0], high = upper ? bits.at[3] : bits.at[1];
      const Real number = sizeof(Real) == 4
          ? Real((lane & 1 ? high : low) >> 8) * Real(1.0 / (1 << 24))
          : Real((u64(high) << 32 | low) >> 11) * Real(1.0 / (1ull << 53));
      numbers.at[k] = sizeof(T) == 1 ? T(number >= threshold) : T(number);
    }
    store_pack(out + e, numbers, is_aligned<V>(out));
  })",
                      blocks_for(count / pack))};
}

// One kernel copies a few parts, in packs that divide the lengths of all.
KernelCalls kernels_for(const work::Concat& work) {
  constexpr int parts_per_kernel = 4;
  const int64_t whole = std::reduce(work.lengths.begin(), work.lengths.end());
  const auto element = static_cast<int64_t>(size_of(work.dtype));
  const auto parts = static_cast<int>(work.lengths.size());
  int64_t pack = 16 / element;
  for (const int64_t length : work.lengths) pack = std::gcd(pack, length);
  KernelCalls calls;
  for (int64_t first = 0, start = 0; first < parts; first += parts_per_kernel) {
    KernelBuilder kernel("concat");
    kernel.type("T", work.dtype)
        .type("Index", index_type(work.outer * whole))
        .declare(cat("#define V ", pack));
    int64_t width = 0;
    for (int i = 0; i < parts_per_kernel; ++i) {
      const auto part = static_cast<int>(first + i);
      const int64_t length = part < parts ? work.lengths[part] : 0;
      kernel.pointer(cat("const T* in", i), length > 0 ? part : immediate)
          .integer(cat("length", i), length);
      width += length;
    }
    const int64_t packs = work.outer * width / pack;
    kernel.pointer("T* out", parts, std::exchange(start, start + width) * element);
    if (packs == 0) continue;
    calls.push_back(kernel.integer("packs", packs)
                        .integer("width", width)
                        .integer("whole", whole)
                        .finish(R"(
  EACH(Index, pack, packs) {
    const Index row = pack * V / Index(width), column = pack * V % Index(width);
    const T* in = in0;
    Index at = column, length = length0;
    if (at >= length) at -= length, in = in1, length = length1;
    if (at >= length) at -= length, in = in2, length = length2;
    if (at >= length) at -= length, in = in3, length = length3;
    const auto elements = load_pack<V>(in + row * length + at, is_aligned<V>(in));
    store_pack(out + row * whole + column, elements, is_aligned<V>(out));
  })",
                                blocks_for(packs)));
  }
  return calls;
}

KernelCalls kernels_for(const work::Matmul& work) {
  const int64_t count = work.batch * work.m * work.n;
  if (work.k == 0 && work.accumulate) return {};
  if (count == 0 || work.k == 0) return zero_fill(work.result_dtype(), 2, count);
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
