// Convolutions and their transposes. Devices have kernels for two dimensions, channels-last, so the
// public functions transpose there and back, and a pass cancels the transposes between layers. A
// signal is an image of height 1. A volume's depth is folded into its batch and its channels.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

using ConvPass = work::Convolution::Pass;

// Checks the operands, which have `rank` axes, and returns the weights' shape.
Shape filter_shape(const Expr& x, const Expr& weights, int rank, std::int64_t groups,
                   bool transposed) {
  const char* layout = transposed ? "[C, filters / groups, " : "[filters, C / groups, ";
  constexpr std::array taps{"length]", "height, width]", "depth, height, width]"};
  require_images(x, rank);
  const Shape shape =
      map_to_vector(weights.dims(), [](Dim dim) { return dim.fixed().value_or(0); });
  if (rank_of(weights) != rank || std::ranges::count(shape, 0) > 0)
    refuse("it needs weights ", layout, taps[rank - 3], " of fixed extents, not ",
           describe(weights));
  require_same_dtype(x, weights);
  const std::int64_t channels = *x.dims()[1].fixed();
  if (groups < 1 || shape[0] % groups != 0 || channels % groups != 0 ||
      (transposed ? channels != shape[0] : channels / groups != shape[1])) {
    refuse("the weights ", describe(weights), " do not fit the ", counted(channels, "channel"),
           " of ", describe(x), " with groups = ", groups, "; they must be ", layout,
           taps[rank - 3], ", and groups must divide ", transposed ? "C" : "the filters");
  }
  return shape;
}

op::Convolution convolution(ConvPass pass, const Shape& filter, const ConvOptions& options) {
  const auto [stride, padding, dilation, groups] = options;
  return {pass,
          groups,
          {filter[2], stride.height, padding.height, dilation.height},
          {filter[3], stride.width, padding.width, dilation.width},
          {}};
}

// Such a convolution multiplies each pixel's channels by one matrix.
bool is_pointwise(const op::Convolution& op) {
  const auto keeps_positions = [](const op::Window& window) {
    return window.taps == 1 && window.stride == 1 && window.padding == 0;
  };
  return op.groups == 1 && keeps_positions(op.height) && keeps_positions(op.width);
}

Expr on_channels_last(op::Convolution op, const Expr& images, const Expr& weights) {
  return permuted(make(std::move(op), {permuted(images, to_channels_last), weights}),
                  to_channels_first);
}

// The extent along which a window has `count` positions, with `extra` elements left over.
Dim extent_for(Dim count, const op::Window& window, std::int64_t extra) {
  require_valid(window);
  if (extra < 0 || extra >= window.stride)
    refuse("the output padding must be at least 0, and less than the stride");
  const Dim extent = (count - 1) * window.stride +
                     ((window.taps - 1) * window.dilation + 1 + extra - 2 * window.padding);
  if (extent.fixed().value_or(1) < 1) refuse("the padding leaves nothing of the result");
  return extent;
}

ConvOptions in_plane(const Conv1dOptions& o) {
  return {{1, o.stride}, {0, o.padding}, {1, o.dilation}, o.groups};
}

ConvOptions in_plane(const Conv3dOptions& o) {
  const auto plane = [](Size3 size) { return Size2(size.height, size.width); };
  return {plane(o.stride), plane(o.padding), plane(o.dilation), o.groups};
}

op::Window depth_window(const Shape& filter, const Conv3dOptions& o) {
  return {filter[2], o.stride.depth, o.padding.depth, o.dilation.depth};
}

// Each channel's taps along the depth become so many channels.
Expr plane_weights(const Expr& weights, const Shape& filter) {
  return reshape(weights, {filter[0], filter[1] * filter[2], filter[3], filter[4]});
}

}  // namespace

void op::Convolution::infer(Inference& node) const {
  const bool for_weights = pass == ConvPass::weight_gradient;
  infer_image(node, node.in(0).dims());
  infer_image(node, for_weights ? node.in(1).dims() : dims);
  if (for_weights && rows_in(node.in(0).dims()[0]) > 0) node.contracts_rows();
  node.result(gives_f32 ? DType::f32 : node.in(0).dtype(), dims);
}

// The scalar <dy, conv(x, w)> is linear in each of dy, x and w. Its derivatives for those three are
// the forward pass, the image gradient and the weight gradient. So the gradient of any one of these
// is made of the other two.
Exprs op::Convolution::gradient(const Backward& node) const {
  using enum work::Convolution::Pass;
  const auto as = [&](ConvPass other, const Expr& a, const Expr& b, const Expr& like) {
    return make(Convolution{other, groups, height, width, like.dims()}, {a, b});
  };
  const Expr& first = node.in[0];
  const Expr& second = node.in[1];
  const Expr& dy = node.dy();
  if (pass == weight_gradient)
    return {as(image_gradient, second, dy, first), as(forward, first, dy, second)};
  if (pass == image_gradient)
    return {as(forward, dy, second, first), as(weight_gradient, dy, first, second)};
  const Expr for_weights = as(weight_gradient, first, dy, second);
  return {as(image_gradient, dy, second, first), for_weights};
}

Work op::Convolution::work(const Sizes& node) const {
  const Shape& x = (pass == ConvPass::image_gradient ? node.out[0] : node.in[0]).shape;
  const Shape& y = (pass == ConvPass::forward          ? node.out[0]
                    : pass == ConvPass::image_gradient ? node.in[0]
                                                       : node.in[1])
                       .shape;
  return work::Convolution{pass,
                           node.in[0].dtype,
                           x[0],
                           x[3],
                           y[3],
                           groups,
                           height.between(x[1], y[1]),
                           width.between(x[2], y[2])};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr conv2d(Arg images, Arg weights, ConvOptions options) {
  const LocationScope location("conv2d", images);
  const Expr& x = images.value;
  const Shape filter = filter_shape(x, weights.value, 4, options.groups, false);
  op::Convolution op = convolution(ConvPass::forward, filter, options);
  op.dims = {x.dims()[0], window_count(x, 2, op.height), window_count(x, 3, op.width), filter[0]};
  if (!is_pointwise(op)) return on_channels_last(std::move(op), x, weights.value);
  const Expr matrix = transpose(reshape(weights, {filter[0], filter[1]}));
  return permuted(matmul(permuted(x, to_channels_last), matrix), to_channels_first);
}

Expr conv_transpose2d(Arg images, Arg weights, ConvOptions options, Size2 output_padding) {
  const LocationScope location("conv_transpose2d", images);
  const Expr& x = images.value;
  const Shape filter = filter_shape(x, weights.value, 4, options.groups, true);
  op::Convolution op = convolution(ConvPass::image_gradient, filter, options);
  op.dims = {x.dims()[0], extent_for(x.dims()[2], op.height, output_padding.height),
             extent_for(x.dims()[3], op.width, output_padding.width), filter[1] * options.groups};
  return on_channels_last(std::move(op), x, weights.value);
}

Expr conv1d(Arg signals, Arg weights, Conv1dOptions options) {
  const LocationScope location("conv1d", signals);
  const Shape filter = filter_shape(signals.value, weights.value, 3, options.groups, false);
  window_count(signals.value, 2, {filter[2], options.stride, options.padding, options.dilation});
  return squeeze(conv2d(expand_dims(signals, 2), expand_dims(weights, 2), in_plane(options)), 2);
}

Expr conv_transpose1d(Arg signals, Arg weights, Conv1dOptions options,
                      std::int64_t output_padding) {
  const LocationScope location("conv_transpose1d", signals);
  filter_shape(signals.value, weights.value, 3, options.groups, true);
  return squeeze(conv_transpose2d(expand_dims(signals, 2), expand_dims(weights, 2),
                                  in_plane(options), {0, output_padding}),
                 2);
}

// Each plane of the result is a 2-D convolution of the planes under its window, taken as channels.
Expr conv3d(Arg volumes, Arg weights, Conv3dOptions options) {
  const LocationScope location("conv3d", volumes);
  const Shape filter = filter_shape(volumes.value, weights.value, 5, options.groups, false);
  const Dims& in = volumes.value.dims();
  const op::Window window = depth_window(filter, options);
  const Dim planes = window_count(volumes.value, 2, window);
  const Expr padded =
      pad(volumes, {{0, 0}, {0, 0}, {window.padding, window.padding}, {0, 0}, {0, 0}});
  // [N, C, planes, taps, H, W] -> [N, planes, H, W, C, taps]
  const Expr stacked = transpose(take(padded, tap_positions(planes, window) + window.padding, 2),
                                 {0, 2, 4, 5, 1, 3});
  const Expr images = reshape(stacked, {in[0] * planes, in[3], in[4], in[1] * window.taps});
  const Expr flat = permuted(conv2d(permuted(images, to_channels_first),
                                    plane_weights(weights.value, filter), in_plane(options)),
                             to_channels_last);
  const Dims& out = flat.dims();
  return transpose(reshape(flat, {in[0], planes, out[1], out[2], out[3]}), {0, 4, 1, 2, 3});
}

// The steps of conv3d, each transposed, in reverse.
Expr conv_transpose3d(Arg volumes, Arg weights, Conv3dOptions options, Size3 output_padding) {
  const LocationScope location("conv_transpose3d", volumes);
  const Shape filter = filter_shape(volumes.value, weights.value, 5, options.groups, true);
  const Dims& in = volumes.value.dims();
  const op::Window window = depth_window(filter, options);
  const Dim depth = extent_for(in[2], window, output_padding.depth);
  const Expr images =
      reshape(transpose(volumes, {0, 2, 3, 4, 1}), {in[0] * in[2], in[3], in[4], in[1]});
  const Expr flat = permuted(
      conv_transpose2d(permuted(images, to_channels_first), plane_weights(weights.value, filter),
                       in_plane(options), {output_padding.height, output_padding.width}),
      to_channels_last);
  const Dims& out = flat.dims();
  const Dim filters = filter[1] * options.groups;
  const Expr stacked = transpose(
      reshape(flat, {in[0], in[2], out[1], out[2], filters, window.taps}), {0, 4, 1, 5, 2, 3});
  const op::ScatterAdd overlap{{2, false, ""},
                               {in[0], filters, depth + 2 * window.padding, out[1], out[2]}};
  const Expr padded = make(overlap, {stacked, tap_positions(in[2], window) + window.padding});
  return slice(padded, 2, window.padding, depth + window.padding);
}

}  // namespace tutti
