// The zoo's ResNets.
#include "text.hpp"
#include "zoo.hpp"

namespace tutti::app::zoo {
namespace {

Expr activated(const nn::Module& net, const Expr& x) { return relu(batch_norm(net, x, 0.01)); }

// `y` is x after the block's first activation. A block that widens also halves the image.
Expr preactivated_block(const nn::Module& net, const Expr& x, Expr y, int width) {
  const bool widens = x.dims()[1] != width;
  y = conv3x3(net["conv1"], y, width, widens ? 2 : 1);
  y = conv3x3(net["conv2"], activated(net["bn2"], y), width);
  if (!widens) return x + y;
  return pad(avg_pool2d(x, 2), {{0, 0}, {width / 4, width / 4}, {0, 0}, {0, 0}}) + y;
}

Expr normed(const nn::Module& net, const Expr& x) { return batch_norm(net, x, 1e-4); }

Expr conv1x1(const nn::Module& net, const Expr& x, std::int64_t filters, int stride = 1) {
  return conv2d(net, x, filters, 1, {.stride = stride}, /*bias=*/false);
}

Expr bottleneck(const nn::Module& net, const Expr& x, std::int64_t width, int stride) {
  Expr y = relu(normed(net["bn1"], conv1x1(net["conv1"], x, width, stride)));
  y = relu(normed(net["bn2"], conv3x3(net["conv2"], y, width)));
  y = normed(net["bn3"], conv1x1(net["conv3"], y, 4 * width));
  if (x.dims()[1] == 4 * width) return relu(y + x);
  const nn::Module shortcut = net["shortcut"];
  return relu(y + normed(shortcut["bn"], conv1x1(shortcut["conv"], x, 4 * width, stride)));
}

}  // namespace

Logits resnet(const std::vector<int>& depths) {
  return [depths](const nn::Module& net, const Expr& x, const ModelOptions& options) {
    Expr y = activated(net["bn1"], conv3x3(net["conv1"], padded_to_32(x), 16));
    int index = 0;
    for (int width = 16; const int depth : depths) {
      for (int i = 0; i < depth; ++i, ++index) {
        const nn::Module block = net["blocks"][cat(index)];
        y = options.layer_done(y);
        y = preactivated_block(block, y, index == 0 ? y : activated(block["bn1"], y), width);
      }
      width *= 2;
    }
    return linear(net["fc1"], flatten(activated(net["bn2"], options.layer_done(y)), 1),
                  options.classes);
  };
}

Expr resnet50(const nn::Module& net, const Expr& x, const ModelOptions& options) {
  Expr y = relu(normed(net["bn1"], conv3x3(net["conv1"], padded_to_32(x), 64)));
  int index = 0;
  for (std::int64_t width = 64; const int depth : {3, 4, 6, 3}) {
    for (int i = 0; i < depth; ++i, ++index) {
      y = options.layer_done(y);
      y = bottleneck(net["blocks"][cat(index)], y, width, i == 0 && width > 64 ? 2 : 1);
    }
    width *= 2;
  }
  return linear(net["fc1"], options.layer_done(nn::global_avg_pool2d(y)), options.classes);
}

}  // namespace tutti::app::zoo
