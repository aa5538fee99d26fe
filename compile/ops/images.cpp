// Convolution and pooling. The ops work channels-last; the public functions transpose there and
// back, and a pass cancels the transposes between layers.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

constexpr std::int64_t largest_setting = std::int64_t{1} << 24;

// The extents of all axes from `first` on, which must be fixed and not zero.
Shape fixed_extents(const Expr& x, int first, const char* expected) {
  Shape shape(4);
  for (int axis = first; axis < 4; ++axis) {
    shape[axis] = rank_of(x) == 4 ? x.dims()[axis].fixed().value_or(0) : 0;
    if (shape[axis] == 0) refuse("it needs ", expected, ", not ", describe(x));
  }
  require_float(x);
  return shape;
}

Shape image_extents(const Expr& images) {
  return fixed_extents(images, 1, "images [N, C, H, W] whose C, H and W are fixed and not zero");
}

// Checks a window against the image, and fills in the extent of its output.
work::WindowDim slide(const Expr& images, work::WindowDim window) {
  const auto [in, out, taps, stride, padding, dilation] = window;
  if (std::min({taps, stride, dilation}) < 1 || padding < 0 ||
      std::max({taps, stride, dilation, padding}) > largest_setting) {
    refuse(
        "the window, stride and dilation must be at least 1, the padding at least 0, and all at "
        "most ",
        largest_setting);
  }
  const std::int64_t span = (taps - 1) * dilation + 1;
  if (span > in + 2 * padding) {
    refuse("a window that spans ", span, " does not fit into ", describe(images),
           " with a padding of ", padding);
  }
  window.out = (in + 2 * padding - span) / stride + 1;
  return window;
}

Expr pool(const char* call, work::Pooling::Pass pass, const Arg& images, Size2 window,
          const PoolOptions& options) {
  const LocationScope location(call, images);
  const Shape shape = image_extents(images.value);
  const Size2 stride = options.stride.value_or(window);
  const op::Pooling op{
      pass,
      slide(images.value, {shape[2], 0, window.height, stride.height, options.padding.height, 1}),
      slide(images.value, {shape[3], 0, window.width, stride.width, options.padding.width, 1})};
  if (options.padding.height > window.height / 2 || options.padding.width > window.width / 2) {
    refuse("the padding may be at most half the window");
  }
  return permuted(make(op, {permuted(images.value, to_channels_last)}), to_channels_first);
}

// For each window, the element of `values` that lies where `images` has its maximum. This is the
// transpose of max pooling's gradient. It takes the first maximum of each of the window's rows, and
// then the first of those, which is the first in row-major order. A tap on the padding repeats the
// nearest element, and so changes nothing.
Expr at_maxima(const op::Pooling& pooling, Expr images, Expr values) {
  for (const int axis : {2, 1}) {
    const work::WindowDim& window = axis == 2 ? pooling.width : pooling.height;
    const Expr starts = expand_dims(arange(window.out) * window.stride - window.padding, 1);
    const Expr taps = clip(starts + arange(window.taps), 0, window.in - 1);
    const Expr best = argmax(take(images, taps, axis), axis + 1, true);
    for (Expr* each : {&images, &values})
      *each = squeeze(take_along_axis(take(*each, taps, axis), best, axis + 1), axis + 1);
  }
  return values;
}

}  // namespace

void op::Convolution::infer(Inference& node) const {
  using enum work::Convolution::Pass;
  const Dim batch = node.in(0).dims()[0];
  const DType dtype = node.in(0).dtype();
  if (pass == forward) return node.result(dtype, {batch, height.out, width.out, filters});
  if (pass == image_gradient) return node.result(dtype, {batch, height.in, width.in, channels});
  if (rows_in(batch) > 0) node.contracts_rows();
  node.result(dtype, {filters, channels / groups, height.taps, width.taps});
}

// The scalar <dy, conv(x, w)> is linear in each of dy, x and w. Its derivatives for those three are
// the forward pass, the image gradient and the weight gradient. So the gradient of any one of these
// is made of the other two.
Exprs op::Convolution::gradient(const Backward& node) const {
  using enum work::Convolution::Pass;
  const auto as = [&](work::Convolution::Pass other, const Expr& a, const Expr& b) {
    Convolution op = *this;
    op.pass = other;
    return make(op, {a, b});
  };
  const Expr& first = node.in[0];
  const Expr& second = node.in[1];
  const Expr& dy = node.dy();
  if (pass == weight_gradient) return {as(image_gradient, second, dy), as(forward, first, dy)};
  if (pass == image_gradient) return {as(forward, dy, second), as(weight_gradient, dy, first)};
  const Expr for_weights = as(weight_gradient, first, dy);
  return {as(image_gradient, dy, second), for_weights};
}

Work op::Convolution::work(const Sizes& node) const {
  return work::Convolution{
      pass, node.in[0].dtype, node.in[0].shape[0], channels, filters, groups, height, width};
}

void op::Pooling::infer(Inference& node) const {
  using enum work::Pooling::Pass;
  const Dims& dims = node.in(0).dims();
  const bool shrinks = pass == max || pass == average;
  node.result(node.in(0).dtype(),
              {dims[0], shrinks ? height.out : height.in, shrinks ? width.out : width.in, dims[3]});
}

Exprs op::Pooling::gradient(const Backward& node) const {
  using enum work::Pooling::Pass;
  if (pass == max_gradient) return {Expr(), at_maxima(*this, node.x(), node.dy())};
  if (pass == max) return {make(Pooling{max_gradient, height, width}, {node.x(), node.dy()})};
  return {make(Pooling{pass == average ? average_gradient : average, height, width}, {node.dy()})};
}

Work op::Pooling::work(const Sizes& node) const {
  return work::Pooling{pass,  node.in[0].dtype, node.in[0].shape[0], node.in[0].shape[3], height,
                       width, fused_relu};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr conv2d(Arg images, Arg weights, ConvOptions options) {
  const LocationScope location("conv2d", images);
  const Shape image = image_extents(images.value);
  const Shape filter = fixed_extents(
      weights.value, 0, "weights [filters, C / groups, height, width] of fixed extents");
  require_same_dtype(images.value, weights.value);
  const auto [stride, padding, dilation, groups] = options;
  if (groups < 1 || filter[0] % groups != 0 || image[1] % groups != 0 ||
      image[1] / groups != filter[1]) {
    refuse("the weights ", describe(weights.value), " do not fit the ",
           counted(image[1], "channel"), " of ", describe(images.value), " with groups = ", groups,
           "; they must be [filters, C / groups, height, width], ",
           "and groups must divide the filters");
  }
  const op::Convolution op{
      work::Convolution::Pass::forward,
      image[1],
      filter[0],
      groups,
      slide(images.value, {image[2], 0, filter[2], stride.height, padding.height, dilation.height}),
      slide(images.value, {image[3], 0, filter[3], stride.width, padding.width, dilation.width})};
  return permuted(make(op, {permuted(images.value, to_channels_last), weights.value}),
                  to_channels_first);
}

Expr max_pool2d(Arg images, Size2 window, PoolOptions options) {
  return pool("max_pool2d", work::Pooling::Pass::max, images, window, options);
}

Expr avg_pool2d(Arg images, Size2 window, PoolOptions options) {
  return pool("avg_pool2d", work::Pooling::Pass::average, images, window, options);
}

}  // namespace tutti
