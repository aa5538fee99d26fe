// Highway compiles this file once for each vector width. The files in simd/ are its parts, so they
// have no include guards and include nothing.
#include "device/cpu/kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "core/half.hpp"
#include "core/interruption.hpp"
#include "core/message.hpp"
#include "device/cpu/bytecode.hpp"
#include "device/cpu/simd/targets.hpp"
#include "device/philox.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

template <class T>
constexpr int64_t lanes = hn::MaxLanes(hn::ScalableTag<T>());

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Compilers vectorise loops over bytes far better than loops over bool.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

// A part may use those in the groups before its own.
#include "device/cpu/simd/bf16.hpp"

#include "device/cpu/simd/math.hpp"
#include "device/cpu/simd/sin_pow.hpp"
#include "device/cpu/simd/strided_copy.hpp"

#include "device/cpu/simd/interpreter.hpp"
#include "device/cpu/simd/map.hpp"
#include "device/cpu/simd/microkernel.hpp"
#include "device/cpu/simd/random.hpp"
#include "device/cpu/simd/reduce.hpp"

#include "device/cpu/simd/lstm.hpp"
#include "device/cpu/simd/matmul.hpp"
#include "device/cpu/simd/softmax.hpp"

const Kernels* kernels() {
  static const Kernels table{.name = HWY_TARGET == HWY_AVX3     ? "AVX-512"
                                     : HWY_TARGET >= HWY_EMU128 ? "baseline"
                                                                : hwy::TargetName(HWY_TARGET),
                             .vector_bytes = lanes<float> * sizeof(float),
                             .map = find_map,
                             .reduce = find_reduce,
                             .strided_copy = find_strided_copy,
                             .random = find_random,
                             .matmul = find_matmul,
                             .interpret = interpret,
                             .flush_sums = flush_sums,
                             .lstm_cell = lstm_cell,
                             .softmax = softmax,
                             .softmax_gradient = softmax_gradient,
                             .drop = drop};
  return &table;
}

}  // namespace
}  // namespace tutti::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::detail::cpu {

HWY_EXPORT(kernels);
const Kernels& best_kernels() { return *HWY_DYNAMIC_DISPATCH(kernels)(); }

}  // namespace tutti::detail::cpu
#endif
