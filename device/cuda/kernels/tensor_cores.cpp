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

// Each warp's 16 rows of the tile.
#define LOAD_LEFT(left, tile, width) \
  UNROLLED for (int d = 0; d < (width) / 16; ++d) { \
    LDMATRIX(left[d], (tile) + (threadIdx.x / 32 * 16 + lane % 16) * ((width) / 8 + 1) + 2 * d + lane / 16, ""); \
  }
template <int width>
__device__ void put_sums(Halves* tile, const f32 (&sums)[width / 8][4], const f32 (&scales)[2]) {
  UNROLLED for (int n = 0; n < width / 8; ++n) UNROLLED for (int r = 0; r < 2; ++r) {
    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r;
    ((u32*)(tile + row * (width / 8 + 1) + n))[threadIdx.x % 4] =
        pair_of(sums[n][2 * r] * scales[r], sums[n][2 * r + 1] * scales[r]);
  }
}

// These two move the first `rows` rows of a matrix that has `columns` of the tile's `width`, whose
// rows lie `pitch` elements apart. What is loaded is zero beyond those, and arrives by `await_tiles`.
#define EACH_PACK(width) UNROLLED for (int turn = 0; turn < (width) / 16; ++turn) \
  if (const int at = turn * 128 + threadIdx.x, row = at / ((width) / 8), pack = at % ((width) / 8); true)
template <int width, int columns>
__device__ void load_tile(Halves* tile, const u16* from, i64 pitch, int rows) {
#if __CUDA_ARCH__ >= 800
  if (is_aligned<8>(from)) {
    EACH_PACK(width) {
      const bool is_there = row < rows && pack < columns / 8;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   :: "r"(u32(__cvta_generic_to_shared(tile + row * (width / 8 + 1) + pack))),
                      "l"(is_there ? from + row * pitch + 8 * pack : from), "r"(is_there ? 16 : 0) : "memory");
    }
    return;
  }
#endif
  _Pragma("unroll 1") for (int at = threadIdx.x; at < 64 * width; at += 128) {
    const int row = at / width, column = at % width;
    tile[row * (width / 8 + 1) + column / 8].at[column % 8] = row < rows && column < columns ? from[row * pitch + column] : 0;
  }
}
inline __device__ void await_tiles() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
template <int width, int columns>
__device__ void store_tile(u16* to, const Halves* tile, i64 pitch, int rows) {
  EACH_PACK(width) {
    if (row < rows && pack < columns / 8)
      store_pack(to + row * pitch + 8 * pack, tile[row * (width / 8 + 1) + pack], is_aligned<8>(to));
  }
})";

}  // namespace tutti::detail::cuda
