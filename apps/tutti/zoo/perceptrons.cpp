// The zoo's models that have only linear layers.
#include "text.hpp"
#include "zoo.hpp"

namespace tutti::app::zoo {

Logits perceptron(int depth, std::int64_t width, double drop_input, double drop_hidden) {
  return [=](const nn::Module& net, const Expr& x, const ModelOptions& options) {
    Expr y = drop(net, flatten(x, 1), drop_input, options);
    for (int layer = 1; layer <= depth; ++layer) {
      y = drop(net, relu(linear(net[cat("fc", layer)], y, width)), drop_hidden, options);
      y = options.layer_done(y);
    }
    return linear(net[cat("fc", depth + 1)], y, options.classes);
  };
}

Expr deep_mlp(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  Expr y = flatten(x, 1);
  for (int layer = 1; layer <= 8; ++layer) {
    const nn::Module fc = net[cat("fc", layer)];
    const std::int64_t features = layer < 8 ? 1024 : options.classes;
    // Making the parameters before the layer does gives them other first values than its default.
    fc.parameter("weight", {features, y.dims()[1].fixed().value_or(0)}, nn::normal_init(0.04));
    fc.parameter("bias", {features}, nn::normal_init(0.04));
    y = relu(linear(fc, layer == 1 ? y : options.layer_done(y), features));
  }
  return y;
}

}  // namespace tutti::app::zoo
