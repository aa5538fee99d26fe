// Max and average pooling, and their gradients. f32 with 2x2 windows and a stride of 2 goes to
// simd/pool2x2.hpp. All else uses the loops here, whose innermost runs over the channels of one
// pixel without a branch, so that the compiler vectorises it. A lower bound `least` of 0 fuses a
// relu.
#include <algorithm>
#include <cmath>

#include "device/cpu/image_kernels.hpp"
#include "device/cpu/launch.hpp"
#include "device/cpu/windows.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

template <class T>
void largest(const Window& window, const T* x, T* __restrict out, int64_t channels, T least) {
  std::fill_n(out, channels, least);
  window.for_each_tap([&](int64_t pixel, int64_t /*tap*/) {
    const T* in = x + pixel * channels;
    for (int64_t c = 0; c < channels; ++c) {
      const T larger = in[c] > out[c] ? in[c] : out[c];
      out[c] = std::isnan(in[c]) ? in[c] : larger;
    }
  });
}

// Adds `gradient` to dx in the channels where x is the window's maximum. It then clears `gradient`
// there, so that a later tap that ties gets nothing.
template <class Sum, class T>
void route_to_first_max(const T* x, const T* best, T* __restrict gradient, Sum* __restrict dx,
                        int64_t channels) {
  for (int64_t c = 0; c < channels; ++c) {
    const T amount = gradient[c];
    const T value = x[c];
    const T top = best[c];
    const bool hit = value == top || std::isnan(value);
    dx[c] += hit ? amount : 0;
    gradient[c] = hit ? 0 : amount;
  }
}

template <class Sum, class T>
void add_scaled(Sum* __restrict to, const T* from, Sum scale, int64_t channels, T least) {
  for (int64_t c = 0; c < channels; ++c) to[c] += (from[c] < least ? least : from[c]) * scale;
}

template <class Body>
void for_each_window(const work::Pooling& w, const Body& body) {
  const int64_t end = w.batch * w.height.out * w.width.out * w.channels;
  Window window(w.height, w.width, 0);
  for (int64_t y = 0; y < end; y += w.channels, window.advance()) body(window, y);
}

// `sums` is scratch for one pixel.
template <class Sum, class T>
void pool(const work::Pooling& w, const T* x, T* y, Sum* sums) {
  const Sum share = 1 / static_cast<Sum>(w.height.taps * w.width.taps);
  const T least = w.fused_relu ? 0 : identity<T>(ReduceOp::max);
  for_each_window(w, [&](const Window& window, int64_t at) {
    if (w.pass == work::Pooling::Pass::max) return largest(window, x, y + at, w.channels, least);
    std::fill_n(sums, w.channels, Sum{0});
    window.for_each_tap([&](int64_t pixel, int64_t /*tap*/) {
      add_scaled(sums, x + pixel * w.channels, share, w.channels, least);
    });
    std::copy_n(sums, w.channels, y + at);
  });
}

// `scratch` must hold two pixels.
template <class Sum, class T>
void pool_gradient(const work::Pooling& w, const T* x, const T* dy, Sum* dx, T* scratch) {
  const int64_t channels = w.channels;
  const int64_t size = w.batch * w.height.in * w.width.in * channels;
  const Sum share = 1 / static_cast<Sum>(w.height.taps * w.width.taps);
  const T least = identity<T>(ReduceOp::max);
  T* best = scratch;
  T* gradient = scratch + channels;
  std::fill_n(dx, size, Sum{0});
  for_each_window(w, [&](const Window& window, int64_t at) {
    if (w.pass == work::Pooling::Pass::average_gradient) {
      return window.for_each_tap([&](int64_t pixel, int64_t /*tap*/) {
        add_scaled(dx + pixel * channels, dy + at, share, channels, least);
      });
    }
    largest(window, x, best, channels, least);
    std::copy_n(dy + at, channels, gradient);
    window.for_each_tap([&](int64_t pixel, int64_t /*tap*/) {
      route_to_first_max(x + pixel * channels, best, gradient, dx + pixel * channels, channels);
    });
  });
  if (!w.fused_relu) return;
  for (int64_t i = 0; i < size; ++i) dx[i] = x[i] > 0 ? dx[i] : 0;
}

bool is_forward(const work::Pooling& w) {
  return w.pass == work::Pooling::Pass::max || w.pass == work::Pooling::Pass::average;
}

// Whether the sums need f64. An average has a term for each tap, and a gradient has a term for each
// window that holds its pixel.
bool has_long_sums(const work::Pooling& w) {
  const auto terms = [&](const work::WindowDim& s) {
    return is_forward(w) ? s.taps : std::min(s.out, (s.taps - 1) / s.stride + 1);
  };
  return terms(w.height) * terms(w.width) > work::longest_f32_sum;
}

template <class T>
void pool_any_windows(const work::Pooling& w, Buffers io, const Scratch& scratch) {
  const auto* x = static_cast<const T*>(io[0]);
  auto* out = static_cast<T*>(io.back());
  const auto* dy = static_cast<const T*>(io.end()[-2]);
  if (!has_long_sums(w)) {
    return is_forward(w) ? pool(w, x, out, scratch.data<T>())
                         : pool_gradient(w, x, dy, out, scratch.data<T>());
  }
  auto* sums = scratch.data<double>();
  if (is_forward(w)) return pool(w, x, out, sums);
  work::Pooling one = w;
  one.batch = 1;
  const int64_t image = w.height.in * w.width.in * w.channels;
  const bool has_x = io.size() == 3;
  for (int64_t n = 0; n < w.batch; ++n, dy += w.height.out * w.width.out * w.channels) {
    pool_gradient(one, has_x ? x + n * image : nullptr, dy, sums,
                  reinterpret_cast<T*>(sums + image));
    std::copy_n(sums, image, out + n * image);
  }
}

bool is_2x2(const work::WindowDim& s) {
  return s.taps == 2 && s.stride == 2 && s.padding == 0 && s.out == s.in / 2;
}

void run_pool2x2(const work::Pooling& w, Buffers io, const Pool2x2Kernels& kernels) {
  using enum work::Pooling::Pass;
  const Pool2x2 line{w.width.out, w.channels, w.width.in * w.channels, w.fused_relu};
  const auto* in = static_cast<const float*>(io[0]);
  const auto* dy = static_cast<const float*>(io.end()[-2]);
  auto* out = static_cast<float*>(io.back());
  const bool drops_pixels = w.height.in % 2 + w.width.in % 2 > 0;
  if (drops_pixels && !is_forward(w)) {
    std::fill_n(out, w.batch * w.height.in * line.line_stride, 0);
  }
  for (int64_t n = 0; n < w.batch; ++n) {
    for (int64_t i = 0; i < w.height.out; ++i) {
      const int64_t x = (n * w.height.in + 2 * i) * line.line_stride;
      const int64_t y = (n * w.height.out + i) * w.width.out * w.channels;
      switch (w.pass) {
        case max: kernels.max(line, in + x, out + y); break;
        case max_gradient: kernels.max_gradient(line, in + x, dy + y, out + x); break;
        case average: kernels.average(line, in + x, out + y); break;
        case average_gradient:
          kernels.average_gradient(line, w.fused_relu ? in + x : nullptr, dy + y, out + x);
          break;
      }
    }
  }
}

}  // namespace

std::unique_ptr<Launch> prepare(const work::Pooling& work, Context& context) {
  if (work.batch == 0) return empty_launch();
  if (work.dtype == DType::f32 && is_2x2(work.height) && is_2x2(work.width)) {
    return launch_of([w = work, &kernels = best_image_kernels()](Buffers io) {
      run_pool2x2(w, io, kernels.pool2x2);
    });
  }
  const int64_t image =
      has_long_sums(work) && !is_forward(work) ? work.height.in * work.width.in : 0;
  context.scratch.reserve((2 + image) * work.channels * sizeof(double));
  const auto kernel = f32_or_f64(work.dtype, pool_any_windows<float>, pool_any_windows<double>);
  return launch_of([w = work, kernel, &context](Buffers io) { kernel(w, io, context.scratch); });
}

}  // namespace tutti::detail::cpu
