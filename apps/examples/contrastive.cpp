// A CLIP-style loss: two encoders learn to match each row with its partner, against all the other
// rows of the batch. It is written for one device. tutti gathers the embeddings, and with slices a
// worker holds only one slice's activations, and its rows of the scores.
#include <cmath>
#include <random>
#include <vector>

#include "check.hpp"

namespace {

constexpr int pairs = 96, features = 12, steps = 40;

// Returns pairs of rows. The second of each is a fixed function of the first.
std::vector<tt::Array> make_pairs() {
  std::mt19937 random(1);
  tt::Array images = tt::zeros<float>({pairs, features});
  tt::Array texts = tt::zeros<float>({pairs, features});
  for (int i = 0; i < pairs * features; ++i) {
    images.values<float>()[i] = std::normal_distribution<float>()(random);
    texts.values<float>()[i ^ 1] = std::tanh(images.values<float>()[i]);
  }
  return {images, texts};
}

tt::Expr encode(const tt::nn::Module& net, const tt::Expr& x) {
  const tt::Expr z = linear(net["fc2"], tanh(linear(net["fc1"], x, 32)), 16);
  return z / sqrt(sum(square(z), 1, true));
}

struct Outcome {
  tt::Array losses;  // By step.
  float accuracy;    // The share of images whose best text is their own, at the last step.
};

Outcome train(int workers, int slices) {
  tt::Team team = tt::fork({.workers = workers});
  auto images = tt::input<float>("images", {tt::rows, features});
  auto texts = tt::input<float>("texts", {tt::rows, features});

  const tt::nn::Module net;
  auto image_codes = encode(net["images"], images);
  auto text_codes = encode(net["texts"], texts);
  auto scores = 10 * matmul(image_codes, transpose(text_codes));  // [rows, rows]
  auto partners = arange(tt::rows);
  auto loss =
      mean(cross_entropy(scores, partners) + cross_entropy(transpose(scores), partners)) / 2;
  auto accuracy = mean(cast(equal(argmax(scores, 1), partners), tt::DType::f32));
  auto step = team.function({.inputs = {images, texts},
                             .outputs = {loss, accuracy},
                             .updates = tt::nn::sgd().minimize(loss, net.parameters(), 0.2)});

  const std::vector<tt::Array> data = make_pairs();
  Outcome outcome{tt::zeros<float>({steps}), 0};
  for (float& logged : outcome.losses.values<float>()) {
    const auto results = step({data[0], data[1]}, {.slices = slices});
    logged = results[0].item<float>();
    outcome.accuracy = results[1].item<float>();
  }
  return outcome;
}

}  // namespace

int main() {
  const Outcome team = train(3, 4);
  std::cout << "the loss at each step: " << team.losses << '\n';
  check(nearly_equal(team.losses, train(1, 1).losses),
        "three workers with four slices each have the losses of one device");
  check(team.accuracy > 0.9, "nine images in ten find their own text");
}
