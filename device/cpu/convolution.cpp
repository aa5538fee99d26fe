// Which kernel does a convolution.
#include "device/cpu/convolution.hpp"

#include <algorithm>
#include <cstring>

#include "device/cpu/convolution_repairs.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;

using Preparer = std::unique_ptr<Launch> (*)(const work::Convolution&, Context&);

// A weight gradient has a term for every pixel of the batch. With more than `most_pixels` it is
// made of those of a few images at a time, which are added in f64. Null if `prepare` gives that.
std::unique_ptr<Launch> with_short_sums(Preparer prepare, int64_t most_pixels,
                                        const work::Convolution& work, Context& context) {
  const int64_t parts =
      divide_up(work.batch, std::max<int64_t>(most_pixels / (work.height.out * work.width.out), 1));
  if (work.pass != Pass::weight_gradient || parts == 1) return prepare(work, context);
  work::Convolution part = work;
  const int64_t images = part.batch = divide_up(work.batch, parts);
  auto usual = prepare(part, context);
  part.batch = (work.batch - 1) % images + 1;
  auto last = prepare(part, context);
  if (!usual || !last) return nullptr;
  return launch_of([=, usual = std::move(usual), last = std::move(last),
                    drain = context.kernels.drain,
                    totals = std::vector<double>(buffer_size(work, 2))](Buffers io) mutable {
    auto* result = static_cast<float*>(io[2]);
    std::ranges::fill(totals, 0);
    for (int64_t first = 0; first < work.batch; first += images) {
      const auto from = [&](int buffer) -> void* {
        return static_cast<float*>(io[buffer]) + buffer_size(work, buffer) / work.batch * first;
      };
      (first + images < work.batch ? usual : last)->run(std::array{from(0), from(1), io[2]});
      drain(totals.data(), result, std::ssize(totals));
    }
    std::ranges::copy(totals, result);
  });
}

// Most of our kernels add runs of pixels to the total, and oneDNN adds them one by one.
constexpr int64_t most_pixels_in_runs = 1 << 17;
[[maybe_unused]] constexpr int64_t most_single_pixels = 1 << 13;

// By a kernel that multiplies each window by the weights as they are.
std::unique_ptr<Launch> prepare_by_windows(const work::Convolution& work, Context& context) {
  auto launch = with_short_sums(prepare_direct, most_pixels_in_runs, work, context);
#ifdef HAS_ONEDNN
  if (!launch) launch = with_short_sums(prepare_with_onednn, most_single_pixels, work, context);
#endif
  if (!launch) launch = with_short_sums(prepare_unfolded, most_pixels_in_runs, work, context);
  return ignoring_padding(work, std::move(launch));
}

// By a sample. With such filters, as in one that copies its input, many sums are exactly zero whose
// windows are not.
bool are_mostly_zero(const float* weights, int64_t count) {
  constexpr int64_t samples = 32;
  constexpr int64_t stride = 7919;  // A prime, so that it meets every tap.
  int64_t others = 0;
  for (int64_t i = 0; i < samples && others <= samples / 4; ++i)
    others += weights[i * stride % count] != 0;
  return others <= samples / 4;
}

}  // namespace

std::unique_ptr<Launch> prepare(const work::Convolution& work, Context& context) {
  if (work.batch == 0) {
    if (work.pass != Pass::weight_gradient) return nothing_to_do();
    const std::size_t bytes = buffer_size(work, 2) * size_of(work.dtype);
    return launch_of([=](Buffers io) { std::memset(io[2], 0, bytes); });
  }
  if (work.dtype == DType::f64) return ignoring_padding(work, prepare_unfolded(work, context));
  auto winograd = with_short_sums(prepare_winograd, most_pixels_in_runs, work, context);
  if (!winograd) return prepare_by_windows(work, context);
  if (work.pass == Pass::weight_gradient) return winograd;
  return launch_of([work, &context, winograd = std::move(winograd),
                    by_windows = std::unique_ptr<Launch>()](Buffers io) mutable {
    if (!are_mostly_zero(static_cast<const float*>(io[1]), buffer_size(work, 1)))
      return winograd->run(io);
    if (!by_windows) by_windows = prepare_by_windows(work, context);
    by_windows->run(io);
  });
}

}  // namespace tutti::detail::cpu
