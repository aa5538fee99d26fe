// Convolution by im2col. The windows of a block of output pixels are copied out as the rows of a
// matrix X. With the weights as a matrix W, each pass is then one matmul for each block:
//   forward:          Y = X W
//   image gradient:   dX = dY W', whose rows are added back to the pixels of their windows
//   weight gradient:  dW += X' dY
#include <algorithm>

#include "core/interruption.hpp"
#include "device/cpu/convolution.hpp"
#include "device/cpu/windows.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;

constexpr int64_t block_bytes = 128 << 10;  // Of copied windows, which stay in the cache.
constexpr int64_t least_block = 48;         // Pixels. With fewer, reading W limits the speed.

template <class T>
class Im2colConvolution final : public Launch {
 public:
  Im2colConvolution(const work::Convolution& work, Context& context)
      : w_(work),
        scratch_(context.scratch),
        matmul_(context.kernels.matmul(work.dtype)),
        depth_(work.channels / work.groups),
        filters_(work.filters / work.groups),
        taps_(work.height.taps * work.width.taps),
        length_(taps_ * depth_),
        pixels_(work.batch * work.height.out * work.width.out),
        block_(std::min(pixels_,
                        std::max(least_block, block_bytes / (length_ * int64_t{sizeof(T)})))) {
    const int64_t elements = length_ * (filters_ + block_) + std::max(length_, block_) * filters_;
    scratch_.reserve(matmul_scratch_bytes + elements * sizeof(T));
  }

  void run(Buffers io) override {
    weights_ = reinterpret_cast<T*>(scratch_.data() + matmul_scratch_bytes);
    rows_ = weights_ + length_ * filters_;
    result_ = rows_ + length_ * block_;
    if (w_.pass == Pass::image_gradient) {
      std::fill_n(static_cast<T*>(io[2]), w_.batch * w_.height.in * w_.width.in * w_.channels, 0);
    }
    for (int64_t group = 0; group < w_.groups; ++group) run_group(io, group);
  }

 private:
  void run_group(Buffers io, int64_t group) {
    const auto at = [&](int buffer, int64_t per_group) {
      return static_cast<T*>(io[buffer]) + group * per_group;
    };
    if (w_.pass == Pass::weight_gradient) {
      std::fill_n(weights_, length_ * filters_, 0);
    } else {
      for_each_weight(at(1, length_ * filters_), [](T& oihw, T& packed) { packed = oihw; });
    }
    for (int64_t first = 0; first < pixels_; first += block_) {
      interruption_point();
      const int64_t count = std::min(block_, pixels_ - first);
      const auto y = [&](int buffer) { return at(buffer, filters_) + first * w_.filters; };
      switch (w_.pass) {
        case Pass::forward: forward(at(0, depth_), y(2), first, count); break;
        case Pass::image_gradient: image_gradient(at(2, depth_), y(0), first, count); break;
        case Pass::weight_gradient: weight_gradient(at(0, depth_), y(1), first, count); break;
      }
    }
    if (w_.pass == Pass::weight_gradient) {
      for_each_weight(at(2, length_ * filters_), [](T& oihw, T& packed) { oihw = packed; });
    }
  }

  void forward(const T* x, T* y, int64_t first, int64_t count) {
    im2col(x, first, count);
    T* out = w_.groups == 1 ? y : result_;
    matmul({count, length_, filters_, {rows_, length_, 1}, {weights_, filters_, 1}, out});
    for (int64_t i = 0; i < count && out != y; ++i) {
      std::copy_n(out + i * filters_, filters_, y + i * w_.filters);
    }
  }

  void image_gradient(T* dx, const T* dy, int64_t first, int64_t count) {
    matmul({count, filters_, length_, {dy, w_.filters, 1}, {weights_, 1, filters_}, rows_});
    for_each_tap(first, count, [&](int64_t image, const T* row) { add(dx + image, row, depth_); });
  }

  void weight_gradient(const T* x, const T* dy, int64_t first, int64_t count) {
    im2col(x, first, count);
    matmul({length_, count, filters_, {rows_, 1, length_}, {dy, w_.filters, 1}, result_});
    add(weights_, result_, length_ * filters_);
  }

  void im2col(const T* x, int64_t first, int64_t count) {
    if (w_.height.padding + w_.width.padding > 0) std::fill_n(rows_, count * length_, 0);
    for_each_tap(first, count, [&](int64_t image, T* row) {
      *row = x[image];  // A first layer often has only this channel.
      std::copy_n(x + image + 1, depth_ - 1, row + 1);
    });
  }

  // Calls `body(offset in the images, address in the rows)` for each tap that is not padding.
  template <class Body>
  void for_each_tap(int64_t first, int64_t count, const Body& body) {
    Window window(w_.height, w_.width, first);
    for (int64_t i = 0; i < count; ++i, window.advance()) {
      window.for_each_tap([&](int64_t pixel, int64_t tap) {
        body(pixel * w_.channels, rows_ + i * length_ + tap * depth_);
      });
    }
  }

  // Calls `body` with each weight in the user's layout, and the same weight in `weights_`.
  template <class Body>
  void for_each_weight(T* oihw, const Body& body) {
    for (int64_t c = 0; c < depth_; ++c) {
      for (int64_t f = 0; f < filters_; ++f) {
        for (int64_t t = 0; t < taps_; ++t) {
          body(oihw[f * length_ + c * taps_ + t], weights_[(t * depth_ + c) * filters_ + f]);
        }
      }
    }
  }

  static void add(T* __restrict to, const T* from, int64_t count) {
    for (int64_t i = 0; i < count; ++i) to[i] += from[i];
  }
  // Splits the matmul along k, so that the sum over a huge window does not drift.
  void matmul(MatmulArgs args) {
    constexpr int64_t chunk = 4096;
    for (int64_t left = args.k; left > 0; left -= chunk) {
      args.k = std::min(left, chunk);
      matmul_(args, scratch_.data());
      args.accumulate = true;
      if (left <= chunk) return;
      args.a.data = static_cast<const T*>(args.a.data) + chunk * args.a.column_stride;
      args.b.data = static_cast<const T*>(args.b.data) + chunk * args.b.row_stride;
    }
  }

  work::Convolution w_;
  Scratch& scratch_;
  MatmulKernel matmul_;
  int64_t depth_, filters_;  // The channels and the filters of one group.
  int64_t taps_, length_, pixels_, block_;
  T* weights_ = nullptr;  // [taps, depth, filters]
  T* rows_ = nullptr;     // [block, taps, depth]
  T* result_ = nullptr;
};

}  // namespace

std::unique_ptr<Launch> prepare_im2col(const work::Convolution& work, Context& context) {
  if (work.dtype == DType::f64) return std::make_unique<Im2colConvolution<double>>(work, context);
  if (work.dtype != DType::f32) unsupported_dtype(work.dtype);
  return std::make_unique<Im2colConvolution<float>>(work, context);
}

}  // namespace tutti::detail::cpu
