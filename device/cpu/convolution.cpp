// Chooses the algorithm for a convolution. A depthwise one has a kernel of its own. Otherwise f32
// takes Winograd if it is cheaper, else the direct kernel, else oneDNN, else im2col, and bf16 takes
// oneDNN, else what f32 does. It adds the fix-ups of convolution_fixups.hpp that the choice needs.
#include "device/cpu/convolution.hpp"

#include <algorithm>
#include <cstring>

#include "device/cpu/convolution_fixups.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;

using Preparer = std::unique_ptr<Launch> (*)(const work::Convolution&, Context&);

// A weight gradient sums a term for every pixel of the batch, and a long f32 sum drifts. Beyond
// `most_pixels`, this computes it for a few images at a time and adds the results in f64. Returns
// null if `prepare` does.
std::unique_ptr<Launch> with_split_batch(Preparer prepare, int64_t most_pixels,
                                         const work::Convolution& work, Context& context) {
  const int64_t parts =
      divide_up(work.batch, std::max<int64_t>(most_pixels / (work.height.out * work.width.out), 1));
  if (work.pass != Pass::weight_gradient || parts == 1) return prepare(work, context);
  work::Convolution part = work;
  const int64_t images = part.batch = divide_up(work.batch, parts);
  auto full = prepare(part, context);
  part.batch = (work.batch - 1) % images + 1;
  auto last = prepare(part, context);
  if (!full || !last) return nullptr;
  return launch_of([=, full = std::move(full), last = std::move(last),
                    flush_sums = context.kernels.flush_sums,
                    totals = std::vector<double>(buffer_size(work, 2))](Buffers io) mutable {
    auto* result = static_cast<float*>(io[2]);
    std::ranges::fill(totals, 0);
    for (int64_t first = 0; first < work.batch; first += images) {
      const auto from = [&](int buffer) -> void* {
        return static_cast<std::byte*>(io[buffer]) +
               buffer_size(work, buffer) / work.batch * first * size_of(work.dtype);
      };
      (first + images < work.batch ? full : last)->run(std::array{from(0), from(1), io[2]});
      flush_sums(totals.data(), result, std::ssize(totals));
    }
    std::ranges::copy(totals, result);
  });
}

// Most of our kernels sum a run of pixels before they add it to the total. oneDNN adds pixels one
// by one, so its error grows sooner.
constexpr int64_t most_pixels_in_runs = 1 << 17;
[[maybe_unused]] constexpr int64_t most_single_pixels = 1 << 13;

// These algorithms multiply each window by the weights as they are, so zero terms stay exactly
// zero.
std::unique_ptr<Launch> prepare_without_winograd(const work::Convolution& work, Context& context) {
  auto launch = with_split_batch(prepare_direct, most_pixels_in_runs, work, context);
#ifdef HAS_ONEDNN
  if (!launch) launch = with_split_batch(prepare_with_onednn, most_single_pixels, work, context);
#endif
  if (!launch) launch = with_split_batch(prepare_im2col, most_pixels_in_runs, work, context);
  return ignoring_padding(work, std::move(launch));
}

// Whether a sample of the weights holds a zero. With masked or pruned filters, a sum can be exactly
// zero although its window is not. Winograd would give rounding noise there, which no fix-up finds.
bool have_zeros(const float* weights, int64_t count) {
  constexpr int64_t samples = 128;
  constexpr int64_t stride = 7919;  // A prime, so that the sample visits every tap.
  bool found = false;
  for (int64_t i = 0, at = 0, step = stride % count; i < samples; ++i) {
    found |= weights[at] == 0;
    at += at + step < count ? step : step - count;
  }
  return found;
}

// Whether the sum over one window is too long for f32. Only im2col splits that sum.
bool has_huge_windows(const work::Convolution& w) {
  const int64_t terms =
      (w.pass == Pass::forward ? w.channels : w.filters) / w.groups * w.height.taps * w.width.taps;
  return w.pass != Pass::weight_gradient && terms > 1 << 14;
}

// Computes a bf16 convolution in f32.
std::unique_ptr<Launch> prepare_widened(const work::Convolution& work, Context& context) {
  work::Convolution wide = work;
  wide.dtype = DType::f32;
  std::array<std::size_t, 4> offsets{};
  for (int i = 0; i < 3; ++i)
    offsets[i + 1] = offsets[i] + round_up(buffer_size(work, i) * sizeof(float), alignment);
  context.staging.reserve(offsets[3]);
  return launch_of([work, offsets, &context, launch = prepare(wide, context)](Buffers io) {
    std::array<void*, 3> staged{};
    for (int i = 0; i < 3; ++i) staged[i] = context.staging.data() + offsets[i];
    for (const int i : {0, 1})
      context.kernels.map(Fn::cast, DType::bf16, DType::f32)(staged[i], io[i], nullptr, nullptr,
                                                             buffer_size(work, i));
    launch->run(staged);
    context.kernels.map(Fn::cast, DType::f32, work.result_dtype())(io[2], staged[2], nullptr,
                                                                   nullptr, buffer_size(work, 2));
  });
}

std::unique_ptr<Launch> prepare_bf16(const work::Convolution& work, Context& context) {
#ifdef HAS_ONEDNN
  if (auto fast = with_split_batch(prepare_with_onednn, most_pixels_in_runs, work, context)) {
    return launch_of([work, &context, fast = std::move(fast),
                      exact = std::unique_ptr<Launch>()](Buffers io) mutable {
      fast->run(io);
      if (!may_have_spread(work, io)) return;
      if (!exact) exact = prepare_widened(work, context);
      exact->run(io);
    });
  }
#endif
  return prepare_widened(work, context);
}

}  // namespace

std::unique_ptr<Launch> prepare(const work::Convolution& work, Context& context) {
  if (work.batch == 0) {
    if (work.pass != Pass::weight_gradient) return empty_launch();
    const std::size_t bytes = buffer_size(work, 2) * size_of(work.result_dtype());
    return launch_of([=](Buffers io) { std::memset(io[2], 0, bytes); });
  }
  if (auto depthwise = prepare_depthwise(work, context)) return depthwise;
  if (work.dtype == DType::bf16) return prepare_bf16(work, context);
  if (work.dtype != DType::f32 || has_huge_windows(work))
    return ignoring_padding(work, prepare_im2col(work, context));
  auto winograd = with_split_batch(prepare_winograd, most_pixels_in_runs, work, context);
  if (!winograd) return prepare_without_winograd(work, context);
  if (work.pass == Pass::weight_gradient) return winograd;
  return launch_of([work, &context, winograd = std::move(winograd),
                    exact = std::unique_ptr<Launch>()](Buffers io) mutable {
    if (!have_zeros(static_cast<const float*>(io[1]), buffer_size(work, 1))) {
      winograd->run(io);
      return clear_zero_windows(work, io);
    }
    if (!exact) exact = prepare_without_winograd(work, context);
    exact->run(io);
  });
}

}  // namespace tutti::detail::cpu
