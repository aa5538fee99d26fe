// The reference device's convolution and pooling.
#include <cmath>

#include "core/interruption.hpp"
#include "device/reference/interpret.hpp"

namespace tutti::detail::reference {
namespace {

using std::int64_t;

struct Tap {
  int64_t pixel;  // Of the input, counted through the whole batch.
  int64_t index;  // Within the window, in row-major order.
};

// Calls `body(pixel of the output, its taps that are not padding, in row-major order)`.
template <class Body>
void for_each_window(int64_t batch, const work::WindowDim& down, const work::WindowDim& across,
                     const Body& body) {
  for (int64_t pixel = 0; pixel < batch * down.out * across.out; ++pixel) {
    interruption_point();
    const int64_t image = pixel / across.out / down.out;
    std::vector<Tap> taps;
    for (int64_t i = 0; i < down.taps; ++i) {
      for (int64_t j = 0; j < across.taps; ++j) {
        const int64_t h =
            pixel / across.out % down.out * down.stride - down.padding + i * down.dilation;
        const int64_t w = pixel % across.out * across.stride - across.padding + j * across.dilation;
        if (h < 0 || h >= down.in || w < 0 || w >= across.in) continue;
        taps.push_back({(image * down.in + h) * across.in + w, i * across.taps + j});
      }
    }
    body(pixel, taps);
  }
}

void store_all(DType dtype, void* out, const std::vector<double>& values) {
  for (int64_t i = 0; i < std::ssize(values); ++i) store(dtype, out, i, Number(values[i]));
}

}  // namespace

void interpret(const work::Convolution& work, std::span<void* const> buffers) {
  using enum work::Convolution::Pass;
  const auto& [pass, dtype, batch, channels, filters, groups, height, width] = work;
  const int64_t depth = channels / groups;
  const int64_t window = height.taps * width.taps;
  std::vector<double> sums(pass == forward          ? batch * height.out * width.out * filters
                           : pass == image_gradient ? batch * height.in * width.in * channels
                                                    : filters * depth * window);
  const auto product = [&](int64_t a, int64_t b) {
    return load(work.dtype, buffers[0], a).real * load(work.dtype, buffers[1], b).real;
  };
  for_each_window(batch, height, width, [&](int64_t pixel, const std::vector<Tap>& taps) {
    for (const Tap& tap : taps) {
      for (int64_t f = 0; f < work.filters; ++f) {
        for (int64_t c = 0; c < depth; ++c) {
          const int64_t x =
              tap.pixel * work.channels + f / (work.filters / work.groups) * depth + c;
          const int64_t w = (f * depth + c) * window + tap.index;
          const int64_t y = pixel * work.filters + f;
          switch (work.pass) {
            case forward: sums[y] += product(x, w); break;
            case image_gradient: sums[x] += product(y, w); break;
            case weight_gradient: sums[w] += product(x, y); break;
          }
        }
      }
    }
  });
  store_all(work.result_dtype(), buffers[2], sums);
}

void interpret(const work::Pooling& work, std::span<void* const> buffers) {
  using enum work::Pooling::Pass;
  const work::WindowDim& height = work.height;
  const work::WindowDim& width = work.width;
  const bool is_forward = work.pass == max || work.pass == average;
  std::vector<double> sums(work.batch * work.channels *
                           (is_forward ? height.out * width.out : height.in * width.in));
  const auto window = static_cast<double>(height.taps * width.taps);
  const auto in = [&](int64_t i) {
    const double x = load(work.dtype, buffers[0], i).real;
    return work.fused_relu && x < 0 ? 0 : x;
  };
  const auto dy = [&](int64_t i) { return load(work.dtype, buffers.end()[-2], i).real; };
  for_each_window(work.batch, height, width, [&](int64_t pixel, const std::vector<Tap>& taps) {
    for (int64_t c = 0; c < work.channels; ++c) {
      const int64_t y = pixel * work.channels + c;
      int64_t best = taps[0].pixel * work.channels + c;
      for (const Tap& tap : taps) {
        const int64_t x = tap.pixel * work.channels + c;
        if (work.pass == average) {
          sums[y] += in(x) / window;
        } else if (work.pass == average_gradient) {
          sums[x] += dy(y) / window;
        } else if (!std::isnan(in(best)) && (std::isnan(in(x)) || in(x) > in(best))) {
          best = x;
        }
      }
      if (work.pass == max) sums[y] = in(best);
      if (work.pass == max_gradient) sums[best] += dy(y);
    }
  });
  for (int64_t i = 0; work.fused_relu && !is_forward && i < std::ssize(sums); ++i) {
    if (!(in(i) > 0)) sums[i] = 0;
  }
  store_all(work.dtype, buffers.back(), sums);
}

}  // namespace tutti::detail::reference
