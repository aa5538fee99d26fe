#include "device/cpu/convolution_fixups.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "device/cpu/windows.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;

// x * 0 is a zero for finite x, and NaN otherwise. The loop has no branch, so that it is
// vectorised.
template <class T>
bool all_finite(const void* data, int64_t count) {
  const auto* values = static_cast<const T*>(data);
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  Bits nans = 0;
  for (int64_t i = 0; i < count; ++i) nans |= std::bit_cast<Bits>(values[i] * 0);
  return nans << 1 == 0;  // A zero may be negative.
}

bool all_zero(const float* values, int64_t count) {
  const auto are_zero = [&](int64_t first, int64_t length) {
    std::uint32_t bits = 0;
    for (int64_t i = 0; i < length; ++i) bits |= std::bit_cast<std::uint32_t>(values[first + i]);
    return bits << 1 == 0;
  };
  constexpr int64_t line = 16;  // The first cache line usually settles it.
  int64_t first = 0;
  for (; first + line <= count; first += line) {
    if (!are_zero(first, line)) return false;
  }
  return are_zero(first, count - first);
}

// Computes single results from the definition, in f64. A sum stops at its first NaN, which keeps a
// batch that is all NaN about as fast as any other.
template <class T>
class NaiveConvolution {
 public:
  NaiveConvolution(const work::Convolution& work, Buffers io)
      : w_(work),
        a_(static_cast<const T*>(io[0])),
        b_(static_cast<const T*>(io[1])),
        group_channels_(work.channels / work.groups),
        group_filters_(work.filters / work.groups),
        taps_(work.height.taps * work.width.taps) {
    if (work.pass != Pass::weight_gradient) return;
    const int64_t x = buffer_size(work, 0) / work.batch;
    const int64_t y = buffer_size(work, 1) / work.batch;
    while (first_non_finite_ < work.batch && all_finite<T>(a_ + first_non_finite_ * x, x) &&
           all_finite<T>(b_ + first_non_finite_ * y, y))
      ++first_non_finite_;
  }

  double operator()(int64_t at) const {
    if (w_.pass == Pass::forward) return forward(at / w_.filters, at % w_.filters);
    if (w_.pass == Pass::image_gradient) return image_gradient(at / w_.channels, at % w_.channels);
    return weight_gradient(at / taps_ / group_channels_, at / taps_ % group_channels_, at % taps_);
  }

 private:
  static void add_products(double& sum, const T* a, const T* b, int64_t b_stride, int64_t count) {
    for (int64_t i = 0; i < count && !std::isnan(sum); ++i) sum += double{a[i]} * b[i * b_stride];
  }

  // The output position whose tap reads this input position, or -1.
  static int64_t reader_of(const work::WindowDim& s, int64_t position, int64_t tap) {
    const int64_t start = position + s.padding - tap * s.dilation;
    return start >= 0 && start % s.stride == 0 && start / s.stride < s.out ? start / s.stride : -1;
  }

  double forward(int64_t pixel, int64_t f) const {
    double sum = 0;
    Window(w_.height, w_.width, pixel).for_each_tap([&](int64_t source, int64_t tap) {
      add_products(sum, a_ + source * w_.channels + f / group_filters_ * group_channels_,
                   b_ + f * group_channels_ * taps_ + tap, taps_, group_channels_);
    });
    return sum;
  }

  double image_gradient(int64_t pixel, int64_t c) const {
    const int64_t image = pixel / w_.width.in / w_.height.in;
    const int64_t f = c / group_channels_ * group_filters_;
    double sum = 0;
    for (int64_t tap = 0; tap < taps_ && !std::isnan(sum); ++tap) {
      const int64_t i =
          reader_of(w_.height, pixel / w_.width.in % w_.height.in, tap / w_.width.taps);
      const int64_t j = reader_of(w_.width, pixel % w_.width.in, tap % w_.width.taps);
      if (i < 0 || j < 0) continue;
      add_products(sum, a_ + ((image * w_.height.out + i) * w_.width.out + j) * w_.filters + f,
                   b_ + (f * group_channels_ + c % group_channels_) * taps_ + tap,
                   group_channels_ * taps_, group_filters_);
    }
    return sum;
  }

  double weight_gradient(int64_t f, int64_t d, int64_t tap) const {
    const auto& [down, across] = std::tie(w_.height, w_.width);
    const int64_t top = tap / across.taps * down.dilation - down.padding;
    const int64_t left = tap % across.taps * across.dilation - across.padding;
    double sum = 0;
    for (int64_t line = 0; line < w_.batch * down.out && !std::isnan(sum); ++line) {
      const int64_t image = (first_non_finite_ + line / down.out) % w_.batch;
      const int64_t row = top + line % down.out * down.stride;
      if (row < 0 || row >= down.in) continue;
      const T* x = a_ + (image * down.in + row) * across.in * w_.channels +
                   f / group_filters_ * group_channels_ + d;
      const T* dy = b_ + (image * down.out + line % down.out) * across.out * w_.filters + f;
      for (int64_t j = 0, column = left; j < across.out; ++j, column += across.stride) {
        if (column >= 0 && column < across.in)
          sum += double{x[column * w_.channels]} * dy[j * w_.filters];
      }
    }
    return sum;
  }

  const work::Convolution& w_;
  const T *a_, *b_;
  int64_t group_channels_, group_filters_, taps_;
  // The first image with a value that is not finite. A weight gradient starts there, to stop early.
  int64_t first_non_finite_ = 0;
};

template <class T>
void recompute(const work::Convolution& work, Buffers io) {
  const NaiveConvolution<T> naive(work, io);
  auto* results = static_cast<T*>(io[2]);
  for (int64_t at = 0, end = buffer_size(work, 2); at < end; ++at) {
    if (!std::isfinite(results[at])) results[at] = static_cast<T>(naive(at));
  }
}

// A result that is not finite stays, because zero times an infinite weight is NaN.
void clear_if_finite(float& result) { result = std::isfinite(result) ? 0 : result; }

// The image gradient slides over dy as the forward pass does over x.
work::WindowDim backwards(const work::WindowDim& s) {
  return {s.out, s.in, s.taps, 1, s.taps - 1 - s.padding, 1};
}

// Clears the results of one image whose windows hold only zeros.
class ZeroWindows {
 public:
  explicit ZeroWindows(const work::Convolution& w, bool back)
      : down_(back ? backwards(w.height) : w.height),
        across_(back ? backwards(w.width) : w.width),
        inputs_(back ? w.filters : w.channels),
        outputs_(back ? w.channels : w.filters) {}

  // The windows of a square of taps x taps results have one pixel in common. If that pixel is not
  // zero, as is usual, the whole square is skipped.
  void clear(const float* sources, float* results, int64_t image) {
    source_ = sources + image * down_.in * across_.in * inputs_;
    result_ = results + image * down_.out * across_.out * outputs_;
    last_nonzero_ = {-1, -1};
    for (int64_t top = 0; top < down_.out; top += down_.taps) {
      for (int64_t left = 0; left < across_.out; left += across_.taps) {
        if (is_zero(window_of(down_, top).end - 1, window_of(across_, left).end - 1))
          clear_square(top, left);
      }
    }
  }

 private:
  struct Interval {
    bool holds(int64_t position) const { return position >= begin && position < end; }
    int64_t begin, end;
  };
  // The input positions that a result reads along one axis, without the padding.
  static Interval window_of(const work::WindowDim& s, int64_t result) {
    return {std::max<int64_t>(result - s.padding, 0), std::min(result - s.padding + s.taps, s.in)};
  }

  bool is_zero(int64_t row, int64_t column) const {
    return all_zero(source_ + (row * across_.in + column) * inputs_, inputs_);
  }

  // Searches from the far corner, so that a nonzero pixel that it finds lies in the next windows
  // too.
  bool is_zero(Interval rows, Interval columns) {
    if (rows.holds(last_nonzero_.first) && columns.holds(last_nonzero_.second)) return false;
    for (int64_t column = columns.end - 1; column >= columns.begin; --column) {
      for (int64_t row = rows.end - 1; row >= rows.begin; --row) {
        if (is_zero(row, column)) continue;
        last_nonzero_ = {row, column};
        return false;
      }
    }
    return true;
  }

  void clear_square(int64_t top, int64_t left) {
    for (int64_t i = top; i < std::min(top + down_.taps, down_.out); ++i) {
      for (int64_t j = left; j < std::min(left + across_.taps, across_.out); ++j) {
        if (is_zero(window_of(down_, i), window_of(across_, j)))
          std::for_each_n(result_ + (i * across_.out + j) * outputs_, outputs_, clear_if_finite);
      }
    }
  }

  work::WindowDim down_, across_;
  int64_t inputs_, outputs_;  // Channels.
  const float* source_ = nullptr;
  float* result_ = nullptr;
  std::pair<int64_t, int64_t> last_nonzero_;  // Its row and column.
};

}  // namespace

int64_t buffer_size(const work::Convolution& w, int buffer) {
  const int64_t x = w.batch * w.height.in * w.width.in * w.channels;
  const int64_t y = w.batch * w.height.out * w.width.out * w.filters;
  const int64_t weights = w.filters * (w.channels / w.groups) * w.height.taps * w.width.taps;
  if (w.pass == Pass::forward) return std::array{x, weights, y}[buffer];
  return (w.pass == Pass::image_gradient ? std::array{y, weights, x}
                                         : std::array{x, y, weights})[buffer];
}

bool is_finite(const work::Convolution& work, Buffers io, int buffer) {
  const DType dtype = buffer == 2 ? work.result_dtype() : work.dtype;
  if (dtype == DType::bf16) {
    int overflowed = 0;  // An exponent of all ones carries into bit 15.
    for (const std::uint16_t bits :
         std::span(static_cast<const std::uint16_t*>(io[buffer]), buffer_size(work, buffer)))
      overflowed |= (bits & 0x7F80) + 0x80;
    return overflowed < 0x8000;
  }
  return f32_or_f64(dtype, all_finite<float>, all_finite<double>)(io[buffer],
                                                                  buffer_size(work, buffer));
}

void recompute_non_finite(const work::Convolution& work, Buffers io) {
  f32_or_f64(work.dtype, recompute<float>, recompute<double>)(work, io);
}

void clear_zero_windows(const work::Convolution& work, Buffers io) {
  ZeroWindows windows(work, work.pass == Pass::image_gradient);
  for (int64_t image = 0; image < work.batch; ++image)
    windows.clear(static_cast<const float*>(io[0]), static_cast<float*>(io[2]), image);
}

bool may_have_spread(const work::Convolution& work, Buffers io) {
  const bool padded = work.height.padding + work.width.padding > 0 ||
                      (work.pass == Pass::image_gradient && work.height.taps * work.width.taps > 1);
  // Padding is multiplied only by the second operand, so harm needs a non-finite value there. It
  // would show in the result too, so the smaller of the two is checked.
  return padded && !is_finite(work, io, buffer_size(work, 1) < buffer_size(work, 2) ? 1 : 2);
}

std::unique_ptr<Launch> ignoring_padding(const work::Convolution& work,
                                         std::unique_ptr<Launch> fast) {
  return launch_of([work, fast = std::move(fast)](Buffers io) {
    fast->run(io);
    if (may_have_spread(work, io)) recompute_non_finite(work, io);
  });
}

}  // namespace tutti::detail::cpu
