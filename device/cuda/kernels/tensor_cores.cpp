#include "device/cuda/kernels/tensor_cores.hpp"

namespace tutti::detail::cuda {

// GPUs before Ampere have no mma for bf16, and get the same result from shuffles.
const char* const tensor_cores = R"(
typedef Pack<u16, 8> Halves;
inline __device__ u32 pair_of(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 both; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low)); return both;
#else
  return to_bf16(low) | u32(to_bf16(high)) << 16;
#endif
}
#ifdef __CUDA_ARCH__
#if __CUDA_ARCH__ < 800
#define LDMATRIX(r, row, how) load_matrices(r, (const u16*)(row), sizeof(how) > 1)
inline __device__ void load_matrices(u32 (&r)[4], const u16* row, bool transposed) {
  UNROLLED for (int e = 0; e < 8; ++e) {
    const int along = threadIdx.x % 4 * 2 + e % 2, across = threadIdx.x % 32 / 4;
    const u16* from = (const u16*)__shfl_sync(~0u, u64(row), e / 2 * 8 + (transposed ? along : across));
    const u32 element = from[transposed ? across : along];
    r[e / 2] = e % 2 == 0 ? element : r[e / 2] | element << 16;
  }
}
#else
#define LDMATRIX(r, row, how) \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) \
               : "r"(u32(__cvta_generic_to_shared(row))) : "memory")
#endif
#define MMA mma
inline __device__ void mma(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  const int lane = threadIdx.x % 32;
  _Pragma("unroll 1") for (int t = 0; t < 4; ++t) UNROLLED for (int e = 0; e < 8; ++e) {
    const u32 left = __shfl_sync(~0u, a[e / 2], lane / 4 * 4 + t);
    const u32 right = __shfl_sync(~0u, e < 4 ? b0 : b1, (lane % 4 * 2 + e % 2) * 4 + t);
    c[e % 4] += from_bf16(left) * from_bf16(right) + from_bf16(left >> 16) * from_bf16(right >> 16);
  }
#endif
}
#endif
#define MULTIPLY_TRANSPOSED(sums, left, tile, rows, width) \
  UNROLLED for (int d = 0; d < (width) / 16; ++d) UNROLLED for (int m = 0; m < (rows) / 16; ++m) { \
    u32 right[4]; \
    const int at = (16 * m + lane % 8 + lane / 16 * 8) * ((width) / 8 + 1) + 2 * d + lane / 8 % 2; \
    LDMATRIX(right, (tile) + at, ""); \
    MMA(sums[2 * m], left[d], right[0], right[1]); \
    MMA(sums[2 * m + 1], left[d], right[2], right[3]); \
  }
#define MULTIPLY(sums, factors, tile, rows, width) \
  UNROLLED for (int m = 0; m < (rows) / 16; ++m) { \
    u32 left[4]; \
    UNROLLED for (int e = 0; e < 4; ++e) \
      left[e] = pair_of(factors[2 * m + e / 2][e % 2 * 2], factors[2 * m + e / 2][e % 2 * 2 + 1]); \
    UNROLLED for (int d = 0; d < (width) / 16; ++d) { \
      u32 right[4]; \
      LDMATRIX(right, (tile) + (16 * m + lane % 16) * ((width) / 8 + 1) + 2 * d + lane / 16, ".trans"); \
      MMA(sums[2 * d], left, right[0], right[1]); \
      MMA(sums[2 * d + 1], left, right[2], right[3]); \
    } \
  }

// These three move the first `rows` rows of a matrix that has `columns` of its `width`, whose rows
// lie `pitch` elements apart. What they load is zero beyond those.
template <int width, int columns>
__device__ void load_left(u32 (&left)[width / 16][4], const u16* from, i64 pitch, i64 rows) {
  UNROLLED for (int d = 0; d < width / 16; ++d) UNROLLED for (int e = 0; e < 4; ++e) {
    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + e % 2 * 8;
    const int column = 16 * d + e / 2 * 8 + threadIdx.x % 4 * 2;
    Pack<u16, 2> two = {};
    if (row < rows && column < columns) two = load_pack<2>(from + row * pitch + column, is_aligned<2>(from));
    left[d][e] = two.at[0] | u32(two.at[1]) << 16;
  }
}
template <int width, int columns>
__device__ void store_sums(u16* to, const f32 (&sums)[width / 8][4], const f32 (&scales)[2], i64 pitch, i64 rows) {
  UNROLLED for (int n = 0; n < columns / 8; ++n) UNROLLED for (int r = 0; r < 2; ++r) {
    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r;
    const Pack<u16, 2> two = {{to_bf16(sums[n][2 * r] * scales[r]), to_bf16(sums[n][2 * r + 1] * scales[r])}};
    if (row < rows) store_pack(to + row * pitch + 8 * n + threadIdx.x % 4 * 2, two, is_aligned<2>(to));
  }
}
template <int height, int width, int columns>
__device__ void load_tile(Halves* tile, const u16* from, i64 pitch, i64 rows) {
  UNROLLED for (int first = 0; first < height * width / 8; first += THREADS) {
    const int row = (first + threadIdx.x) / (width / 8), pack = (first + threadIdx.x) % (width / 8);
    Halves eight = {};
    if (row < height && row < rows && pack < columns / 8)
      eight = load_pack<8>(from + row * pitch + 8 * pack, is_aligned<8>(from));
    if (row < height) tile[row * (width / 8 + 1) + pack] = eight;
  }
})";

}  // namespace tutti::detail::cuda
