// The zoo's plain convolutional networks, and its mixture of experts. relu and max pooling commute,
// in their gradients too, so relu comes second here, where it has a quarter of the values.
#include "text.hpp"
#include "zoo.hpp"

namespace tutti::app::zoo {
namespace {

Expr conv5x5(const nn::Module& net, const Expr& x, std::int64_t filters) {
  return conv2d(net, x, filters, 5, {.padding = 2}, /*bias=*/false);
}

Expr moe_trunk(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  Expr y = options.layer_done(relu(conv2d(net["conv1"], images(x, 6), 32, 3)));
  y = options.layer_done(relu(max_pool2d(conv2d(net["conv2"], y, 64, 3), 2)));
  return drop(net, flatten(y, 1), 0.25, options);
}

Expr moe_expert(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  const Expr y = relu(linear(net["fc1"], x, 128));
  return linear(net["fc2"], drop(net, y, 0.5, options), options.classes);
}

}  // namespace

Expr cnn_3_layers(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  Expr y = options.layer_done(avg_pool2d(relu(conv5x5(net["conv1"], images(x, 4), 32)), 2));
  y = options.layer_done(avg_pool2d(relu(conv5x5(net["conv2"], y, 64)), 2));
  return linear(net["fc1"], flatten(y, 1), options.classes);
}

Expr lenet(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  Expr y = options.layer_done(relu(max_pool2d(conv5x5(net["conv1"], images(x, 4), 6), 2)));
  y = options.layer_done(relu(max_pool2d(conv5x5(net["conv2"], y, 16), 2)));
  y = options.layer_done(relu(linear(net["fc1"], flatten(y, 1), 120)));
  y = options.layer_done(relu(linear(net["fc2"], y, 84)));
  return linear(net["fc3"], y, options.classes);
}

Expr lasagne_cnn(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  Expr y = options.layer_done(relu(max_pool2d(conv2d(net["conv1"], images(x, 16), 32, 5), 2)));
  y = options.layer_done(relu(max_pool2d(conv2d(net["conv2"], y, 32, 5), 2)));
  y = options.layer_done(relu(linear(net["fc1"], drop(net, flatten(y, 1), 0.5, options), 256)));
  return linear(net["fc2"], drop(net, y, 0.5, options), options.classes);
}

Expr moe_dense(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  return moe_expert(net["head"], moe_trunk(net, x, options), options);
}

Expr moe(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  const auto expert = [&](const nn::Module& own, const Expr& rows) {
    return moe_expert(own, rows, options);
  };
  const nn::Mixture made =
      mixture(net["head"], moe_trunk(net, x, options), expert, options.mixture);
  if (options.mixture_made != nullptr) *options.mixture_made = made;
  return made.output;
}

Logits vgg(const std::vector<int>& depths) {
  return [depths](const nn::Module& net, const Expr& x, const ModelOptions& options) {
    Expr y = padded_to_32(x);
    int layer = 1;
    for (int width = 64; const int depth : depths) {
      for (int i = 1; i <= depth; ++i, ++layer) {
        y = batch_norm(net[cat("bn", layer)], conv3x3(net[cat("conv", layer)], y, width), 0.01);
        y = options.layer_done(relu(i < depth ? y : max_pool2d(y, 2)));
      }
      width = std::min(2 * width, 512);
    }
    y = options.layer_done(linear(net["fc1"], flatten(y, 1), 4096));
    y = options.layer_done(linear(net["fc2"], y, 4096));
    return linear(net["fc3"], y, options.classes);
  };
}

}  // namespace tutti::app::zoo
