// Layers on images.
#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

constexpr const char* layout = "images [N, C, H, W]";

}  // namespace

Expr conv2d(const Module& module, const Arg& images, std::int64_t filters, const Size2& window,
            const ConvOptions& options, bool bias) {
  const Layer layer("conv2d", images);
  const Line line = layer.line;
  layer.require_floats();
  layer.require_axes(4, layout);
  const std::int64_t channels = layer.width(1);
  layer.require_positive("filters", filters);
  layer.require_positive("each side of the window", std::min(window.height, window.width));
  layer.require_positive("groups", options.groups);
  if (channels % options.groups != 0 || filters % options.groups != 0) {
    layer.refuse(options.groups, " groups must divide both the ", channels, " channels and the ",
                 filters, " filters");
  }

  const Shape shape{filters, channels / options.groups, window.height, window.width};
  double inputs = 1;
  for (const std::int64_t length : std::span(shape).subspan(1))
    inputs *= static_cast<double>(length);
  const Initializer initial = fan_in_init(layer.x.dtype, inputs);
  Expr product =
      tutti::conv2d(images, line(module.parameter("weight", shape, initial, line.where)), options);
  if (!bias) return product;
  const Shared shift = module.parameter("bias", {filters}, initial, line.where);
  return line(product) + line(reshape(line(shift), {filters, 1, 1}));
}

Expr global_avg_pool2d(const Arg& images) {
  Layer("global_avg_pool2d", images).require_axes(4, layout);
  return mean(images, {2, 3});
}

Expr global_max_pool2d(const Arg& images) {
  const Layer layer("global_max_pool2d", images);
  layer.require_axes(4, layout);
  // Not max, which shares a tie's gradient: pooling gives it all to the first.
  const Line line = layer.line;
  const Expr pixels =
      reshape(images, {layer.x.dims[0], layer.x.dims[1], layer.x.dims[2] * layer.x.dims[3]});
  const Expr first = expand_dims(line(argmax(line(pixels), 2)), 2);
  return squeeze(line(take_along_axis(line(pixels), first, 2)), 2);
}

}  // namespace tutti::nn
