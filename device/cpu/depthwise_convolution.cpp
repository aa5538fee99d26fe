// Convolution in which each channel has one filter of its own. It is all vectors of channels, and
// padding is skipped, so it needs no fix-up. The loops are in simd/depthwise.hpp.
#include <algorithm>

#include "core/interruption.hpp"
#include "device/cpu/convolution.hpp"
#include "device/cpu/image_kernels.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

// For each position of the result along one axis, the taps that reach it.
class TapLists {
 public:
  TapLists(const work::WindowDim& dim, bool forward, int64_t pixel_stride, int64_t weights_stride)
      : lists_(forward ? dim.out : dim.in) {
    for (int64_t out = 0; out < dim.out; ++out) {
      for (int64_t tap = 0; tap < dim.taps; ++tap) {
        const int64_t in = out * dim.stride - dim.padding + tap * dim.dilation;
        if (in >= 0 && in < dim.in)
          lists_[forward ? out : in].push_back(
              {(forward ? in : out) * pixel_stride, tap * weights_stride});
      }
    }
    views_.assign(lists_.begin(), lists_.end());
  }
  std::span<const DepthwiseLine::Taps> all() const { return views_; }

 private:
  std::vector<std::vector<DepthwiseLine::Tap>> lists_;
  std::vector<DepthwiseLine::Taps> views_;
};

std::unique_ptr<Launch> prepare_gather(const work::Convolution& w, const DepthwiseKernels& kernels,
                                       Context& context) {
  const bool forward = w.pass == work::Convolution::Pass::forward;
  const int64_t taps = w.height.taps * w.width.taps;
  const int64_t line =
      (forward ? w.width.in : w.width.out) * w.channels;  // Of the image that is read.
  const int64_t image = (forward ? w.height.in : w.height.out) * line;
  context.scratch.reserve(2 * taps * w.channels * sizeof(float));
  return launch_of([=, &context,
                    down = TapLists(w.height, forward, line, w.width.taps * w.channels),
                    across = TapLists(w.width, forward, w.channels, w.channels)](Buffers io) {
    auto* weights = context.scratch.data<float>();
    float* wide = weights + taps * w.channels;
    context.kernels.map(Fn::cast, w.dtype, DType::f32)(wide, io[1], nullptr, nullptr,
                                                       taps * w.channels);
    context.kernels.strided_copy(DType::f32)(weights, w.channels, {wide, 1, taps}, taps,
                                             w.channels);
    auto* out = static_cast<std::byte*>(io[2]);
    for (int64_t b = 0; b < w.batch; ++b) {
      interruption_point();
      for (const DepthwiseLine::Taps of_line : down.all()) {
        kernels.gather({w.channels, of_line, across.all()},
                       static_cast<std::byte*>(io[0]) + b * image * size_of(w.dtype), weights, out);
        out += across.all().size() * w.channels * size_of(w.dtype);
      }
    }
  });
}

// The sums are kept in f32 for a few lines of a bounded length, and then added to totals in f64.
std::unique_ptr<Launch> prepare_weight_gradient(const work::Convolution& w,
                                                const DepthwiseKernels& kernels, Context& context) {
  constexpr int64_t lines_per_flush = 32, longest_line = 256;
  const int64_t count = w.height.taps * w.width.taps * w.channels;
  context.scratch.reserve(count * (sizeof(double) + sizeof(float)));
  return launch_of([=, &context](Buffers io) {
    auto* totals = context.scratch.data<double>();
    auto* sums = reinterpret_cast<float*>(totals + count);
    std::fill_n(totals, count, 0);
    std::fill_n(sums, count, 0);
    const auto pixel = [&](int buffer, int64_t at) {
      return static_cast<std::byte*>(io[buffer]) + at * w.channels * size_of(w.dtype);
    };
    const auto add_line = [&](int64_t line, int64_t begin, int64_t end) {
      for (int64_t i = 0; i < w.height.taps; ++i) {
        const int64_t row =
            line % w.height.out * w.height.stride - w.height.padding + i * w.height.dilation;
        if (row < 0 || row >= w.height.in) continue;
        const int64_t x_line = (line / w.height.out * w.height.in + row) * w.width.in;
        for (int64_t j = 0; j < w.width.taps; ++j) {
          const int64_t shift = j * w.width.dilation - w.width.padding;
          const auto reaching = [&](int64_t column) {  // The first output position at or past it.
            return std::clamp(divide_up(std::max<int64_t>(column - shift, 0), w.width.stride),
                              begin, end);
          };
          const int64_t first = reaching(0);
          if (const int64_t pairs = reaching(w.width.in) - first; pairs > 0) {
            kernels.correlate({w.channels, pairs, w.width.stride * w.channels},
                              pixel(0, x_line + first * w.width.stride + shift),
                              pixel(1, line * w.width.out + first),
                              sums + (i * w.width.taps + j) * w.channels);
          }
        }
      }
    };
    for (int64_t line = 0, added = 0; line < w.batch * w.height.out; ++line) {
      for (int64_t begin = 0; begin < w.width.out; begin += longest_line) {
        add_line(line, begin, std::min(begin + longest_line, w.width.out));
        if (++added % lines_per_flush != 0) continue;
        context.kernels.flush_sums(totals, sums, count);
        interruption_point();
      }
    }
    for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<float>(totals[i] + sums[i]);
    const int64_t taps = count / w.channels;
    context.kernels.strided_copy(DType::f32)(io[2], taps, {sums, 1, w.channels}, w.channels, taps);
  });
}

}  // namespace

std::unique_ptr<Launch> prepare_depthwise(const work::Convolution& work, Context& context) {
  constexpr int64_t most_taps = 1024;  // A window is one sum in f32.
  const ImageKernels& all = best_image_kernels();
  if (work.dtype == DType::f64 || work.groups != work.channels || work.filters != work.channels ||
      work.channels < all.lanes || work.height.taps * work.width.taps > most_taps)
    return nullptr;
  const DepthwiseKernels& kernels =
      work.dtype == DType::bf16 ? all.depthwise_bf16 : all.depthwise_f32;
  return work.pass == work::Convolution::Pass::weight_gradient
             ? prepare_weight_gradient(work, kernels, context)
             : prepare_gather(work, kernels, context);
}

}  // namespace tutti::detail::cpu
