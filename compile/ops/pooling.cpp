// Max and average pooling. Like convolution, the op works channels-last. Adaptive pooling, whose
// windows differ in size, is made of takes and reductions, along one axis after the other.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

using PoolPass = work::Pooling::Pass;

Expr pool(PoolPass pass, const Expr& images, Size2 window, const PoolOptions& options) {
  require_images(images, 4);
  const Size2 stride = options.stride.value_or(window);
  op::Pooling op{pass,
                 {window.height, stride.height, options.padding.height},
                 {window.width, stride.width, options.padding.width},
                 {}};
  op.dims = {images.dims()[0], window_count(images, 2, op.height, options.ceil_mode),
             window_count(images, 3, op.width, options.ceil_mode), images.dims()[1]};
  if (options.padding.height > window.height / 2 || options.padding.width > window.width / 2)
    refuse("the padding may be at most half the window");
  Expr pooled = make(op, {permuted(images, to_channels_last)});
  if (pass == PoolPass::average && (options.ceil_mode || !options.count_padding)) {
    // The op divides by all the taps. Each window is scaled to divide by those that count.
    const auto share = [&](int axis, const op::Window& along) {
      const Expr taps = tap_positions(op.dims[axis], along);
      const std::int64_t margin = options.count_padding ? along.padding : 0;
      const Expr counts =
          logical_and(taps >= -margin, taps < extent(images.dims()[axis + 1]) + margin);
      return mean(cast(counts, images.dtype()), 1, true);
    };
    pooled = pooled / (expand_dims(share(1, op.height), 2) * share(2, op.width));
  }
  return permuted(pooled, to_channels_first);
}

// For each window along `axis`, the elements of both operands where `images` has its first maximum.
// `taps` is [windows, taps], and may repeat a position.
void pick_maxima(Expr& images, Expr& values, const Expr& taps, int axis) {
  const Expr best = argmax(take(images, taps, axis), axis + 1, true);
  for (Expr* each : {&images, &values})
    *each = squeeze(take_along_axis(take(*each, taps, axis), best, axis + 1), axis + 1);
}

// For each window, the element of `values` that lies where `images` has its maximum. This is the
// transpose of max pooling's gradient. It takes the first maximum of each of the window's rows, and
// then the first of those, which is the first in row-major order. A tap on the padding repeats the
// nearest element, and so changes nothing.
Expr at_maxima(const op::Pooling& pooling, const Dims& pooled, Expr images, Expr values) {
  for (const int axis : {2, 1}) {
    const Expr taps = tap_positions(pooled[axis], axis == 2 ? pooling.width : pooling.height);
    pick_maxima(images, values, clip(taps, 0, extent(images.dims()[axis]) - 1), axis);
  }
  return values;
}

// Of n elements, window i of m covers those from floor(i n / m) up to ceil((i + 1) n / m).
Expr pool_adaptively(PoolPass pass, const Expr& images, Dim height, Dim width) {
  require_images(images, 4);
  if (factor_of(height) < 1 || factor_of(width) < 1)
    refuse("the result's height and width must be at least 1, not ", Dims{height, width});
  const auto down = divide(images.dims()[2], height).value_or(0).fixed().value_or(0);
  const auto across = divide(images.dims()[3], width).value_or(0).fixed().value_or(0);
  if (down > 0 && across > 0) return pool(pass, images, {down, across}, {});

  Expr x = permuted(images, to_channels_last);
  for (const auto& [axis, count] : {std::pair(2, width), {1, height}}) {
    const Dim length = x.dims()[axis];
    x = requiring(length, 1, x);
    const Expr n = extent(length);
    const Expr m = extent(count);
    const Expr window = expand_dims(arange(count), 1);
    const Expr begin = floor_divide(window * n, m);
    const Expr end = floor_divide((window + 1) * n + m - 1, m);
    const Expr taps = begin + arange(count == 1 ? length : (length + count - 1) / count + 1);
    if (pass == PoolPass::max) {
      Expr compared = x;
      pick_maxima(compared, x, minimum(taps, end - 1), axis);
      continue;
    }
    // Index arrays get an axis of length 1 for each axis of the images after this one.
    const auto aligned = [&, at = axis](const Expr& y) {
      return at == 1 ? expand_dims(expand_dims(y, -1), -1) : expand_dims(y, -1);
    };
    const Expr inside = where(aligned(taps < end), take(x, minimum(taps, end - 1), axis), 0);
    x = sum(inside, axis + 1) / aligned(cast(squeeze(end - begin, 1), x.dtype()));
  }
  return permuted(x, to_channels_first);
}

}  // namespace

void op::Pooling::infer(Inference& node) const {
  infer_image(node, node.in(0).dims());
  infer_image(node, dims);
  node.result(node.in(0).dtype(), dims);
}

Exprs op::Pooling::gradient(const Backward& node) const {
  using enum work::Pooling::Pass;
  const Dims& from = node.x().dims();
  if (pass == max_gradient)
    return {Expr(), at_maxima(*this, node.in[1].dims(), node.x(), node.dy())};
  if (pass == max) return {make(Pooling{max_gradient, height, width, from}, {node.x(), node.dy()})};
  return {make(Pooling{pass == average ? average_gradient : average, height, width, from},
               {node.dy()})};
}

Work op::Pooling::work(const Sizes& node) const {
  const bool shrinks = pass == PoolPass::max || pass == PoolPass::average;
  const Shape& x = (shrinks ? node.in[0] : node.out[0]).shape;
  const Shape& y = (shrinks ? node.out[0] : node.in.back()).shape;
  return work::Pooling{pass,      node.in[0].dtype,           x[0],
                       x[3],      height.between(x[1], y[1]), width.between(x[2], y[2]),
                       fused_relu};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr max_pool2d(Arg images, Size2 window, PoolOptions options) {
  const LocationScope location("max_pool2d", images);
  return pool(PoolPass::max, images.value, window, options);
}

Expr avg_pool2d(Arg images, Size2 window, PoolOptions options) {
  const LocationScope location("avg_pool2d", images);
  return pool(PoolPass::average, images.value, window, options);
}

Expr adaptive_max_pool2d(Arg images, Dim height, Dim width) {
  const LocationScope location("adaptive_max_pool2d", images);
  return pool_adaptively(PoolPass::max, images.value, height, width);
}

Expr adaptive_avg_pool2d(Arg images, Dim height, Dim width) {
  const LocationScope location("adaptive_avg_pool2d", images);
  return pool_adaptively(PoolPass::average, images.value, height, width);
}

}  // namespace tutti
