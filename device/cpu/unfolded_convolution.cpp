// Convolution as matrix products: the windows of a block of pixels are copied out as rows.
#include <algorithm>

#include "core/interruption.hpp"
#include "device/cpu/convolution.hpp"
#include "device/cpu/windows.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;

constexpr int64_t block_bytes = 128 << 10;  // Of copied windows, which stay in the cache.
constexpr int64_t least_block = 48;         // Pixels; with fewer the product waits for the weights.

template <class T>
class Unfolded final : public Launch {
 public:
  Unfolded(const work::Convolution& work, Context& context)
      : w_(work),
        scratch_(context.scratch),
        multiply_(context.kernels.multiply(work.dtype)),
        depth_(work.channels / work.groups),
        filters_(work.filters / work.groups),
        taps_(work.height.taps * work.width.taps),
        length_(taps_ * depth_),
        pixels_(work.batch * work.height.out * work.width.out),
        block_(std::min(pixels_,
                        std::max(least_block, block_bytes / (length_ * int64_t{sizeof(T)})))) {
    const int64_t elements = length_ * (filters_ + block_) + std::max(length_, block_) * filters_;
    scratch_.reserve(multiply_scratch_bytes + elements * sizeof(T));
  }

  void run(Buffers io) override {
    weights_ = reinterpret_cast<T*>(scratch_.data() + multiply_scratch_bytes);
    rows_ = weights_ + length_ * filters_;
    product_ = rows_ + length_ * block_;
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
      pair_weights(at(1, length_ * filters_), [](T& users, T& ours) { ours = users; });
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
      pair_weights(at(2, length_ * filters_), [](T& users, T& ours) { users = ours; });
    }
  }

  void forward(const T* x, T* y, int64_t first, int64_t count) {
    unfold(x, first, count);
    T* out = w_.groups == 1 ? y : product_;
    multiply({count, length_, filters_, {rows_, length_, 1}, {weights_, filters_, 1}, out});
    for (int64_t i = 0; i < count && out != y; ++i) {
      std::copy_n(out + i * filters_, filters_, y + i * w_.filters);
    }
  }

  void image_gradient(T* dx, const T* dy, int64_t first, int64_t count) {
    multiply({count, filters_, length_, {dy, w_.filters, 1}, {weights_, 1, filters_}, rows_});
    pair_taps(first, count, [&](int64_t image, const T* row) { add(dx + image, row, depth_); });
  }

  void weight_gradient(const T* x, const T* dy, int64_t first, int64_t count) {
    unfold(x, first, count);
    multiply({length_, count, filters_, {rows_, 1, length_}, {dy, w_.filters, 1}, product_});
    add(weights_, product_, length_ * filters_);
  }

  void unfold(const T* x, int64_t first, int64_t count) {
    if (w_.height.padding + w_.width.padding > 0) std::fill_n(rows_, count * length_, 0);
    pair_taps(first, count, [&](int64_t image, T* row) {
      *row = x[image];  // Often all there is, in a first layer.
      std::copy_n(x + image + 1, depth_ - 1, row + 1);
    });
  }

  // Calls `body(offset in the images, place in the rows)` for the channels of every real tap.
  template <class Body>
  void pair_taps(int64_t first, int64_t count, const Body& body) {
    Window window(w_.height, w_.width, first);
    for (int64_t i = 0; i < count; ++i, window.advance()) {
      window.for_each_tap([&](int64_t pixel, int64_t place) {
        body(pixel * w_.channels, rows_ + i * length_ + place * depth_);
      });
    }
  }

  template <class Body>
  void pair_weights(T* users, const Body& body) {
    for (int64_t c = 0; c < depth_; ++c) {
      for (int64_t f = 0; f < filters_; ++f) {
        for (int64_t t = 0; t < taps_; ++t) {
          body(users[f * length_ + c * taps_ + t], weights_[(t * depth_ + c) * filters_ + f]);
        }
      }
    }
  }

  static void add(T* __restrict to, const T* from, int64_t count) {
    for (int64_t i = 0; i < count; ++i) to[i] += from[i];
  }
  // In short sums, so that a huge window does not drift.
  void multiply(Product product) {
    constexpr int64_t chunk = 4096;
    for (int64_t left = product.k; left > 0; left -= chunk) {
      product.k = std::min(left, chunk);
      multiply_(product, scratch_.data());
      product.adds = true;
      if (left <= chunk) return;
      product.a.data = static_cast<const T*>(product.a.data) + chunk * product.a.column_stride;
      product.b.data = static_cast<const T*>(product.b.data) + chunk * product.b.row_stride;
    }
  }

  work::Convolution w_;
  Scratch& scratch_;
  Multiply multiply_;
  int64_t depth_, filters_;  // The channels and the filters of one group.
  int64_t taps_, length_, pixels_, block_;
  T* weights_ = nullptr;  // [taps, depth, filters]
  T* rows_ = nullptr;     // [block, taps, depth]
  T* product_ = nullptr;
};

}  // namespace

std::unique_ptr<Launch> prepare_unfolded(const work::Convolution& work, Context& context) {
  if (work.dtype == DType::f64) return std::make_unique<Unfolded<double>>(work, context);
  return std::make_unique<Unfolded<float>>(work, context);
}

}  // namespace tutti::detail::cpu
