#include "device/cuda/kernels/call.hpp"

#include <algorithm>
#include <bit>
#include <boost/algorithm/string/join.hpp>

#include "core/message.hpp"

namespace tutti::detail::cuda {

// NVRTC has no standard headers. Its math functions are built in, with overloads for float. EACH is
// a grid-stride loop. plus, minus and times wrap around on integers, and larger and smaller keep
// NaN. A Pack is N neighbouring elements, which move as up to 128 bits at once if they are aligned.
// philox gives the bits that device/philox.hpp defines.
const char* const prelude = R"(
typedef unsigned char u8;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct MicroBatch { u64 random_key; i64 first_in_team, first_in_worker; };
struct Fault { u32 raised; i64 subject, index, length; };
#define THREADS 256
#define EACH(Index, e, count) \
  for (Index e = Index(blockIdx.x) * THREADS + threadIdx.x; e < Index(count); \
       e += Index(gridDim.x) * THREADS)
#define UNROLLED _Pragma("unroll")

#ifdef __CUDA_ARCH__
inline __device__ void* pointer_to(u64 address) { return (void*)address; }
inline __device__ u16 to_f16(f32 x) {
  u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;
}
inline __device__ f32 from_f16(u16 h) {
  f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x;
}
#endif
inline __device__ u16 to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  u16 h; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;
#else
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
}
inline __device__ f32 from_bf16(u16 h) { return __uint_as_float(u32(h) << 16); }
#define HALF(name) struct name { \
  u16 bits; \
  name() = default; \
  __device__ explicit name(f32 x) : bits(to_##name(x)) {} \
  __device__ operator f32() const { return from_##name(bits); } };
HALF(bf16)
HALF(f16)

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };
template <int N, class T> __device__ bool is_aligned(const T* at) {
  return u64(at) % alignof(Pack<T, N>) == 0;
}
template <int N, class T> __device__ Pack<T, N> load_pack(const T* from, bool aligned) {
  if (N == 1 || aligned) return *(const Pack<T, N>*)from;
  Pack<T, N> pack;
  UNROLLED for (int k = 0; k < N; ++k) pack.at[k] = from[k];
  return pack;
}
template <int N, class T> __device__ void store_pack(T* to, Pack<T, N> pack, bool aligned) {
  if (N == 1 || aligned) { *(Pack<T, N>*)to = pack; return; }
  UNROLLED for (int k = 0; k < N; ++k) to[k] = pack.at[k];
}

template <class T> __device__ T plus(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> __device__ T minus(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> __device__ T times(T a, T b) { return T(u64(a) * u64(b)); }
#define ON_FLOATS(name, op) \
  inline __device__ f32 name(f32 a, f32 b) { return a op b; } \
  inline __device__ f64 name(f64 a, f64 b) { return a op b; }
ON_FLOATS(plus, +)
ON_FLOATS(minus, -)
ON_FLOATS(times, *)
template <class T> __device__ T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ T smaller(T a, T b) { return a < b || a != a ? a : b; }

inline __device__ Pack<u32, 4> philox(u64 key, u64 block, u32 ordinal) {
  u32 w0 = u32(block), w1 = u32(block >> 32), w2 = ordinal, w3 = 0;
  u32 key0 = u32(key), key1 = u32(key >> 32);
  UNROLLED for (int turn = 0; turn < 10; ++turn, key0 += 0x9E3779B9u, key1 += 0xBB67AE85u) {
    const u64 a = 0xD2511F53ull * w0, b = 0xCD9E8D57ull * w2;
    w0 = u32(b >> 32) ^ w1 ^ key0;
    w1 = u32(b);
    w2 = u32(a >> 32) ^ w3 ^ key1;
    w3 = u32(a);
  }
  return {{w0, w1, w2, w3}};
}

template <class To, class From> __device__ To saturated(From a) {
  const To high = To(-1) > To(0) ? To(-1) : To((1ull << (8 * sizeof(To) - 1)) - 1), low = To(~high);
  return a != a ? To(0) : a <= From(low) ? low : a >= From(high) ? high : To(a);
}
inline __device__ i64 floor_quotient(i64 a, i64 b) {
  if (b == 0 || b == -1) return times(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
inline __device__ i64 integer_power(i64 base, i64 exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  i64 power = 1;
  for (; exponent != 0; exponent >>= 1, base = times(base, base)) {
    if (exponent & 1) power = times(power, base);
  }
  return power;
}
)";
static_assert(block_threads == 256, "as THREADS in the prelude");
static_assert(std::endian::native == std::endian::little, "a narrow argument starts its word");

const char* type_name(DType dtype) {
  return by_dtype(dtype, "bool", "u8", "i32", "i64", "f32", "f64", "bf16", "f16");
}

const char* function_name(ReduceOp op) {
  return std::array{"plus", "times", "larger", "smaller"}.at(static_cast<std::size_t>(op));
}

KernelBuilder& KernelBuilder::declare(std::string_view text) {
  call_.preamble.append(text) += '\n';
  return *this;
}

KernelBuilder& KernelBuilder::type(std::string_view alias, DType dtype) {
  return declare(cat("typedef ", type_name(dtype), ' ', alias, ';'));
}

KernelBuilder& KernelBuilder::parameter(std::string_view declaration, Argument argument) {
  call_.parameters.emplace_back(declaration);
  call_.arguments.push_back(argument);
  return *this;
}

KernelBuilder& KernelBuilder::pointer(std::string_view declaration, int base, std::int64_t offset) {
  return parameter(declaration, {base, static_cast<std::uint64_t>(offset)});
}

KernelBuilder& KernelBuilder::integer(std::string_view name, std::int64_t value) {
  return number(name, DType::i64, Number(value));
}

KernelBuilder& KernelBuilder::number(std::string_view name, DType dtype, Number value) {
  std::uint64_t bits = 0;
  with_any_type(dtype, [&]<class T>(T) {
    const auto bytes = std::bit_cast<std::array<std::byte, sizeof(T)>>(convert<T>(value));
    std::ranges::copy(bytes, reinterpret_cast<std::byte*>(&bits));
  });
  return parameter(cat(type_name(dtype), ' ', name), {immediate, bits});
}

KernelBuilder& KernelBuilder::resident(int blocks, int threads) {
  bounds_ = cat(threads, ", ", blocks);
  call_.threads = threads;
  return *this;
}

KernelCall KernelBuilder::finish(std::string_view body, std::int64_t blocks) {
  ensure(blocks > 0);
  call_.body = body;
  call_.source =
      cat(call_.preamble, "extern \"C\" __global__ void __launch_bounds__(", bounds_, ") ",
          call_.name, '(', boost::join(call_.parameters, ", "), ") {", body, "\n}\n");
  call_.blocks = std::min(blocks, most_blocks);
  return std::move(call_);
}

}  // namespace tutti::detail::cuda
