// Highway compiles this file once for each vector width, as it does kernels.cpp.
#include "device/cpu/image_kernels.hpp"

#include <algorithm>
#include <utility>

#include "device/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/image_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

// A part may use those that are included before it.
#include "device/cpu/simd/bf16.hpp"
#include "device/cpu/simd/vectors.hpp"

#include "device/cpu/simd/depthwise.hpp"
#include "device/cpu/simd/indirect_matmul.hpp"
#include "device/cpu/simd/pool2x2.hpp"
#include "device/cpu/simd/toom_cook.hpp"
#include "device/cpu/simd/winograd.hpp"

const ImageKernels* image_kernels() {
  static constexpr ImageKernels table{
      .lanes = lanes,
      .matmul = indirect_matmul,
      .winograd = {winograd<2, 3>, winograd<4, 3>, winograd<4, 5>},
      .pool2x2 = {max_pool2x2, max_pool2x2_gradient, average_pool2x2, average_pool2x2_gradient},
      .depthwise_f32 = {gather_line<float>, correlate_line<float>},
      .depthwise_bf16 = {gather_line<std::uint16_t>, correlate_line<std::uint16_t>}};
  return &table;
}

}  // namespace
}  // namespace tutti::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::detail::cpu {

HWY_EXPORT(image_kernels);
const ImageKernels& best_image_kernels() { return *HWY_DYNAMIC_DISPATCH(image_kernels)(); }

}  // namespace tutti::detail::cpu
#endif
