// Layers on images, and their like in one and three dimensions: convolution and global pooling.
#include <algorithm>
#include <array>

#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

constexpr const char* layout = "images [N, C, H, W]";

struct Filters {
  std::int64_t count;
  Shape window;
  std::int64_t groups;
  bool bias;
  bool transposed = false;
};

// Makes the variables of a convolution, and adds the bias to what `convolve` makes with the
// weights.
Expr convolution(const char* name, const Module& module, const Arg& x, const Filters& filters,
                 const std::function<Expr(const Shared&)>& convolve) {
  constexpr std::array layouts{"signals [N, C, L]", layout, "volumes [N, C, D, H, W]"};
  const auto& [count, window, groups, bias, transposed] = filters;
  const Layer layer(name, module, x);
  layer.require_floats();
  layer.require_axes(2 + window.size(), layouts[window.size() - 1]);
  const std::int64_t channels = layer.width(1);
  require_positive("filters", count);
  require_positive("each side of the window", std::ranges::min(window));
  require_positive("groups", groups);
  if (channels % groups != 0 || count % groups != 0)
    refuse(groups, " groups must divide both the ", channels, " channels and the ", count,
           " filters");

  Shape shape = transposed ? Shape{channels, count / groups} : Shape{count, channels / groups};
  shape.insert(shape.end(), window.begin(), window.end());
  double inputs = 1;
  for (const std::int64_t length : std::span(shape).subspan(1))
    inputs *= static_cast<double>(length);
  const Initializer initial = fan_in_init(layer.x.dtype, inputs);
  Expr convolved = convolve(module.parameter("weight", shape, initial));
  if (!bias) return convolved;
  std::vector<Dim> by_filter(1 + window.size(), 1);
  by_filter[0] = count;
  return convolved + reshape(module.parameter("bias", {count}, initial), by_filter);
}

Shape sides(const Size2& size) { return {size.height, size.width}; }
Shape sides(const Size3& size) { return {size.depth, size.height, size.width}; }

}  // namespace

Expr conv1d(const Module& module, const Arg& signals, std::int64_t filters, std::int64_t window,
            const Conv1dOptions& options, bool bias) {
  return convolution("conv1d", module, signals, {filters, {window}, options.groups, bias},
                     [&](const Shared& weight) { return tutti::conv1d(signals, weight, options); });
}

Expr conv2d(const Module& module, const Arg& images, std::int64_t filters, const Size2& window,
            const ConvOptions& options, bool bias) {
  return convolution("conv2d", module, images, {filters, sides(window), options.groups, bias},
                     [&](const Shared& weight) { return tutti::conv2d(images, weight, options); });
}

Expr conv3d(const Module& module, const Arg& volumes, std::int64_t filters, const Size3& window,
            const Conv3dOptions& options, bool bias) {
  return convolution("conv3d", module, volumes, {filters, sides(window), options.groups, bias},
                     [&](const Shared& weight) { return tutti::conv3d(volumes, weight, options); });
}

Expr conv_transpose1d(const Module& module, const Arg& signals, std::int64_t filters,
                      std::int64_t window, const Conv1dOptions& options,
                      std::int64_t output_padding, bool bias) {
  return convolution("conv_transpose1d", module, signals,
                     {filters, {window}, options.groups, bias, true}, [&](const Shared& weight) {
                       return tutti::conv_transpose1d(signals, weight, options, output_padding);
                     });
}

Expr conv_transpose2d(const Module& module, const Arg& images, std::int64_t filters,
                      const Size2& window, const ConvOptions& options, const Size2& output_padding,
                      bool bias) {
  return convolution("conv_transpose2d", module, images,
                     {filters, sides(window), options.groups, bias, true},
                     [&](const Shared& weight) {
                       return tutti::conv_transpose2d(images, weight, options, output_padding);
                     });
}

Expr conv_transpose3d(const Module& module, const Arg& volumes, std::int64_t filters,
                      const Size3& window, const Conv3dOptions& options,
                      const Size3& output_padding, bool bias) {
  return convolution("conv_transpose3d", module, volumes,
                     {filters, sides(window), options.groups, bias, true},
                     [&](const Shared& weight) {
                       return tutti::conv_transpose3d(volumes, weight, options, output_padding);
                     });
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
