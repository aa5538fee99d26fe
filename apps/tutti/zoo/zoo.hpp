// The models of `tutti train`, by family; docs/models.md lists them. Each makes its variables in
// PyTorch's order. C++ leaves the order of evaluation open, so layers that would be operands of one
// expression get a statement each.
#pragma once

#include <vector>

#include "models.hpp"

namespace tutti::app::zoo {

using Logits = decltype(Model::logits);

Logits perceptron(int depth, std::int64_t width, double drop_input = 0, double drop_hidden = 0);
Expr deep_mlp(const nn::Module& net, const Expr& x, const ModelOptions& options);

Expr cnn_3_layers(const nn::Module& net, const Expr& x, const ModelOptions& options);
Expr lenet(const nn::Module& net, const Expr& x, const ModelOptions& options);
Expr lasagne_cnn(const nn::Module& net, const Expr& x, const ModelOptions& options);
Expr moe_dense(const nn::Module& net, const Expr& x, const ModelOptions& options);
Expr moe(const nn::Module& net, const Expr& x, const ModelOptions& options);
Logits vgg(const std::vector<int>& depths);  // `depths` counts the convolutions at each width.

Logits resnet(const std::vector<int>& depths);  // `depths` counts the blocks at each width.
Expr resnet50(const nn::Module& net, const Expr& x, const ModelOptions& options);

Expr row_rnn(const nn::Module& net, const Expr& x, const ModelOptions& options);
Expr row_lstm(const nn::Module& net, const Expr& x, const ModelOptions& options);
Expr row_gru(const nn::Module& net, const Expr& x, const ModelOptions& options);
Expr seq_lstm(const nn::Module& net, const Expr& x, const ModelOptions& options);

// Checks of the samples. Each returns what the model's first layer takes.
Expr images(const Expr& x, std::int64_t shortest_side);
Expr padded_to_32(const Expr& x);
Expr tokens(const Expr& x);

// Layers that several families use.
inline Expr drop(const nn::Module& net, const Expr& x, double probability,
                 const ModelOptions& options) {
  return dropout(net, x, options.dropout ? probability : 0);
}
inline Expr conv3x3(const nn::Module& net, const Expr& x, std::int64_t filters, int stride = 1) {
  return conv2d(net, x, filters, 3, {.stride = stride, .padding = 1}, /*bias=*/false);
}

}  // namespace tutti::app::zoo
