// Layers on images: convolution and global pooling.
#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

constexpr const char* layout = "images [N, C, H, W]";

}  // namespace

Expr conv2d(const Module& module, const Arg& images, std::int64_t filters, const Size2& window,
            const ConvOptions& options, bool bias) {
  const Layer layer("conv2d", images);
  layer.require_floats();
  layer.require_axes(4, layout);
  const std::int64_t channels = layer.width(1);
  require_positive("filters", filters);
  require_positive("each side of the window", std::min(window.height, window.width));
  require_positive("groups", options.groups);
  if (channels % options.groups != 0 || filters % options.groups != 0) {
    refuse(options.groups, " groups must divide both the ", channels, " channels and the ", filters,
           " filters");
  }

  const Shape shape{filters, channels / options.groups, window.height, window.width};
  double inputs = 1;
  for (const std::int64_t length : std::span(shape).subspan(1))
    inputs *= static_cast<double>(length);
  const Initializer initial = fan_in_init(layer.x.dtype, inputs);
  Expr convolved = tutti::conv2d(images, module.parameter("weight", shape, initial), options);
  if (!bias) return convolved;
  const Shared shift = module.parameter("bias", {filters}, initial);
  return convolved + reshape(shift, {filters, 1, 1});
}

Expr global_avg_pool2d(const Arg& images) {
  const Layer layer("global_avg_pool2d", images);
  layer.require_axes(4, layout);
  return mean(images, {2, 3});
}

Expr global_max_pool2d(const Arg& images) {
  const Layer layer("global_max_pool2d", images);
  layer.require_axes(4, layout);
  // `max` would share the gradient of a tie, but pooling gives all of it to the first element.
  const Expr pixels =
      reshape(images, {layer.x.dims[0], layer.x.dims[1], layer.x.dims[2] * layer.x.dims[3]});
  const Expr first = expand_dims(argmax(pixels, 2), 2);
  return squeeze(take_along_axis(pixels, first, 2), 2);
}

}  // namespace tutti::nn
