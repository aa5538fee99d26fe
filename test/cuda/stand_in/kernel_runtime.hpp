// What CUDA gives a kernel, so that the stand-in can compile a kernel's source for the CPU. The
// threads of a block run one after another. In a kernel with barriers they are coroutines, so a
// barrier must be in the kernel's own body. This file includes next to nothing, because it is
// compiled once for every kernel.
#pragma once

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("shared_memory")))

#define MATH(name)                                              \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define MATH_OF_TWO(name)                                                   \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
namespace device_math {
MATH(fabs);
MATH(floor);
MATH(sqrt);
MATH(exp);
MATH(exp2);
MATH(log);
MATH(log1p);
MATH(sin);
MATH(cos);
MATH(tanh);
MATH(erf);
MATH(cbrt);
MATH(log2);
MATH(log10);
MATH(erfc);
MATH(lgamma);
MATH_OF_TWO(pow);
MATH_OF_TWO(atan2);
MATH_OF_TWO(hypot);
MATH_OF_TWO(fmod);
MATH_OF_TWO(fmax);
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
}  // namespace device_math
using namespace device_math;

static struct {
  unsigned x;
} threadIdx, blockIdx, gridDim;

inline float __fdividef(float a, float b) { return a / b; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
// On a GPU, the prelude has these in PTX.
inline unsigned short to_f16(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
inline float from_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

// Where the bytes of a device address are. The stand-in translates a pointer that is a parameter by
// itself, and lends this function for those that a kernel makes of integers.
static void* (*translate)(unsigned long);
inline void* pointer_to(unsigned long address) { return translate(address); }

template <class T>
T atomicAdd(T* at, T value) {
  const T old = *at;
  *at = old + value;
  return old;
}
inline unsigned atomicCAS(unsigned* at, unsigned expected, unsigned value) {
  const unsigned old = *at;
  if (old == expected) *at = value;
  return old;
}

namespace runtime {

// Where each thread of the block waits: a barrier's number from 1, or 0 if it has ended.
static int barriers[1024];
static unsigned block_size;

}  // namespace runtime

#ifdef HAS_BARRIERS
#include <coroutine>

template <class... Arguments>
struct std::coroutine_traits<void, Arguments...> {
  struct promise_type {
    void get_return_object() {}
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
};

extern "C" __attribute__((weak)) char __start_shared_memory[], __stop_shared_memory[];

namespace runtime {

static std::coroutine_handle<> threads[1024];

struct Barrier : std::suspend_always {
  int number;
  void await_suspend(std::coroutine_handle<> thread) const {
    threads[threadIdx.x] = thread;
    barriers[threadIdx.x] = number;
  }
};
// A shuffle is a barrier for the whole block. Its values go through two arrays by turns, so that
// none is overwritten before it is read.
static float shuffled[2][1024];
static bool turns[1024];
struct Shuffle : Barrier {
  float value;
  unsigned gap;
  bool await_ready() const {
    shuffled[turns[threadIdx.x] = !turns[threadIdx.x]][threadIdx.x] = value;
    return false;
  }
  float await_resume() const { return shuffled[turns[threadIdx.x]][threadIdx.x ^ gap]; }
};

// So are the instructions that a warp runs together. Each thread posts some words, and then sees
// those of its whole warp, or for a vote those of the block.
struct Words {
  unsigned long at[6];
};
static Words posted[2][1024];
struct Post : Barrier {
  Words words;
  bool await_ready() const {
    posted[turns[threadIdx.x] = !turns[threadIdx.x]][threadIdx.x] = words;
    return false;
  }
  const Words* await_resume() const { return posted[turns[threadIdx.x]]; }
};
inline Post post(int number, Words words) { return {{{}, number}, words}; }
inline Words words_of(const unsigned (&a)[4], unsigned b0, unsigned b1) {
  return {a[0], a[1], a[2], a[3], b0, b1};
}
inline Words words_of(unsigned long word) { return {word}; }

inline int vote(const Words* block) {
  for (unsigned thread = 0; thread < block_size; ++thread) {
    if (block[thread].at[0] != 0) return 1;
  }
  return 0;
}

// ldmatrix.m8n8.x4.b16, as the PTX manual has it: lanes 8 i to 8 i + 7 point to the rows of matrix
// i.
inline void load_matrices(unsigned (&result)[4], bool transposed, const Words* block) {
  const Words* warp = block + threadIdx.x / 32 * 32;
  const unsigned lane = threadIdx.x % 32;
  if (warp[lane].at[0] % 16 != 0) __builtin_trap();
  for (unsigned i = 0; i < 4; ++i) {
    result[i] = 0;
    for (unsigned half = 0; half < 2; ++half) {
      const unsigned along = lane % 4 * 2 + half, across = lane / 4;
      const auto* row = reinterpret_cast<const unsigned short*>(
          warp[8 * i + (transposed ? along : across)].at[0]);
      result[i] |= unsigned(row[transposed ? across : along]) << 16 * half;
    }
  }
}

// mma.m16n8k16.row.col for bf16, with the manual's layouts of the three fragments.
inline void multiply(float (&sums)[4], const Words* block) {
  const Words* warp = block + threadIdx.x / 32 * 32;
  const unsigned lane = threadIdx.x % 32;
  for (unsigned e = 0; e < 4; ++e) {
    const unsigned row = lane / 4 + e / 2 * 8, column = lane % 4 * 2 + e % 2;
    for (unsigned k = 0; k < 16; ++k) {
      const auto element = [&](unsigned long word) {
        return __uint_as_float(unsigned(word) >> k % 2 * 16 << 16);
      };
      sums[e] += element(warp[row % 8 * 4 + k % 8 / 2].at[row / 8 + k / 8 * 2]) *
                 element(warp[column * 4 + k % 8 / 2].at[4 + k / 8]);
    }
  }
}

inline void resume() { threads[threadIdx.x].resume(); }
inline void poison_shared_memory() {
  for (char* at = __start_shared_memory; at != __stop_shared_memory; ++at) *at = '\xFE';
}

}  // namespace runtime
#define __syncthreads() co_await runtime::Barrier{{}, __COUNTER__ + 1}
#define POST(...) co_await runtime::post(__COUNTER__ + 1, runtime::words_of(__VA_ARGS__))
#define __syncthreads_or(flag) runtime::vote(POST(flag))
#define LDMATRIX(result, row, how) \
  runtime::load_matrices(result, sizeof(how) > 1, POST((unsigned long)(row)))
#define MMA(sums, a, b0, b1) runtime::multiply(sums, POST(a, b0, b1))
#define __shfl_xor_sync(mask, value, gap) \
  co_await runtime::Shuffle { {{}, __COUNTER__ + 1}, value, unsigned(gap) }
#else
namespace runtime {
inline void resume() {}
inline void poison_shared_memory() {}
}  // namespace runtime
#endif

namespace runtime {

// A parameter's size, or for a pointer its target's alignment, negated.
template <class T>
constexpr int kind = sizeof(T);
template <class T>
constexpr int kind<T*> = -static_cast<int>(alignof(T));

template <class... Arguments>
static const int* kinds_of(void (*)(Arguments...)) {
  static const int kinds[] = {kind<Arguments>..., 0};
  return kinds;
}

template <class... Arguments>
void start(void (*kernel)(Arguments...), const unsigned long* words) {
  // Only a kernel's last parameter may take more than a word.
  struct InOrder {  // Only braces fix the order in which arguments are read.
    InOrder(void (*function)(Arguments...), const Arguments&... values) { function(values...); }
  };
  InOrder{kernel, *reinterpret_cast<const Arguments*>(words++)...};
}

// False if the threads of a block do not all reach the same barriers. A GPU promises no order, so
// blocks and threads go forwards or backwards by turns.
template <class Kernel>
bool run(Kernel kernel, const unsigned long* words, unsigned blocks, unsigned size,
         bool backwards) {
  gridDim.x = blocks;
  block_size = size;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    poison_shared_memory();
    bool started = false;
    do {
      for (unsigned turn = 0; turn < size; ++turn) {
        threadIdx.x = backwards != (block % 2 == 1) ? size - 1 - turn : turn;
        barriers[threadIdx.x] = 0;
        started ? resume() : start(kernel, words);
      }
      started = true;
      for (unsigned thread = 1; thread < size; ++thread) {
        if (barriers[thread] != barriers[0]) return false;
      }
    } while (barriers[0] != 0);
  }
  return true;
}

}  // namespace runtime

#define EXPORT_KERNEL(kernel)                                                              \
  extern "C" const int* stand_in_kinds() { return runtime::kinds_of(kernel); }             \
  extern "C" bool stand_in_run(const unsigned long* words, unsigned blocks, unsigned size, \
                               bool backwards, void* (*translator)(unsigned long)) {       \
    translate = translator;                                                                \
    return runtime::run(kernel, words, blocks, size, backwards);                           \
  }
