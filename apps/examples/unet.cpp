// A U-Net learns to find discs in noisy images. Its height and width are names, so one function
// trains on images of two sizes, and another then segments a size that it has never seen.
#include <random>

#include "check.hpp"

namespace {

using tt::nn::Module;

struct Scenes {
  tt::Array images, masks;
};

Scenes make_scenes(int count, int height, int width, unsigned seed) {
  std::mt19937 random(seed);
  Scenes scenes{tt::zeros<float>({count, 1, height, width}),
                tt::zeros<float>({count, 1, height, width})};
  for (int n = 0, at = 0; n < count; ++n) {
    const int row = std::uniform_int_distribution(3, height - 4)(random);
    const int column = std::uniform_int_distribution(3, width - 4)(random);
    for (int i = 0; i < height * width; ++i, ++at) {
      const float inside = std::hypot(i / width - row, i % width - column) < 4 ? 1 : 0;
      scenes.masks.values<float>()[at] = inside;
      scenes.images.values<float>()[at] = inside + std::normal_distribution<float>(0, 0.6F)(random);
    }
  }
  return scenes;
}

tt::Expr block(const Module& net, const tt::Expr& x, int filters) {
  return silu(group_norm(conv2d(net, x, filters, 3, {.padding = 1}), 2));
}

// Goes down by pooling, and up by a transposed convolution. Pooling drops an odd last row or
// column, so the way up is padded to the size of the skip connection.
tt::Expr unet(const Module& net, const tt::Expr& x, int filters, int levels) {
  tt::Expr skip = block(net["in"], x, filters);
  if (levels == 0) return skip;
  const tt::Expr deep = unet(net["deep"], max_pool2d(skip, 2), 2 * filters, levels - 1);
  const tt::Expr weights =
      net.parameter("up", {2 * filters, filters, 2, 2}, tt::nn::uniform_init(0.2));
  const tt::Expr up = conv_transpose2d(deep, weights, {.stride = 2});
  const auto missing = [&](int axis) { return skip.dims()[axis] - up.dims()[axis]; };
  const tt::Expr fitted = pad(up, {{0, 0}, {0, 0}, {0, missing(2)}, {0, missing(3)}});
  return block(net["out"], tt::concatenate({skip, fitted}, 1), filters);
}

struct Outcome {
  tt::Array losses;  // By step.
  float overlap;     // Of the predicted and the true discs: their intersection over their union.
};

Outcome train(int workers, int steps) {
  tt::Team team = tt::fork({.workers = workers});
  const tt::Dim height("height");
  const tt::Dim width("width");
  auto images = tt::input<float>("images", {tt::rows, 1, height, width});
  auto masks = tt::input<float>("masks", {tt::rows, 1, height, width});

  const Module net;
  auto logits = conv2d(net["head"], unet(net["unet"], images, 4, 2), 1, 1);
  auto loss = mean(softplus(logits) - logits * masks);
  auto step = team.function({.inputs = {images, masks},
                             .outputs = {loss},
                             .updates = tt::nn::adam().minimize(loss, net.parameters(), 0.02)});
  auto found = cast(logits > 0, tt::DType::f32);
  auto score = team.function(
      {.inputs = {images, masks}, .outputs = {sum(found * masks) / sum(maximum(found, masks))}});

  Outcome outcome{tt::zeros<float>({steps}), 0};
  for (int i = 0; i < steps; ++i) {
    const Scenes batch = i % 2 == 0 ? make_scenes(6, 16, 16, i) : make_scenes(4, 13, 22, i);
    outcome.losses.values<float>()[i] = step({batch.images, batch.masks})[0].item<float>();
  }
  const Scenes unseen = make_scenes(8, 19, 17, 1000);
  outcome.overlap = score({unseen.images, unseen.masks})[0].item<float>();
  return outcome;
}

}  // namespace

int main() {
  check(nearly_equal(train(3, 6).losses, train(1, 6).losses, 1e-3F),
        "three workers have the losses of one device, on both sizes");
  const float overlap = train(2, 80).overlap;
  std::cout << "intersection over union: " << overlap << '\n';
  check(overlap > 0.7, "it finds the discs in images of a third size");
}
