// GPT-2, ResNet and a rotary transformer at any size, and a step that trains one.
#pragma once

#include <tutti/nn.hpp>

namespace tutti::test {

// Its outputs are the loss, and its inputs the data and the labels.
inline FunctionSpec step_of(const nn::Module& net, const Expr& x, const Expr& y, const Expr& logits,
                            const nn::Optimizer& optimizer, double rate) {
  const Expr loss = mean(cross_entropy(logits, y));
  return {
      .inputs = {x, y},
      .outputs = {loss},
      .updates = optimizer.apply(net.parameters(), nn::gradients(loss, net.parameters()), rate)};
}

struct Gpt2 {
  std::int64_t words = 50257, length = 1024, heads = 12, depth = 64, layers = 12;
  double dropout_rate = 0.1;
};

inline Expr gpt2(const nn::Module& net, const Expr& tokens, const Gpt2& size) {
  const auto [words, length, heads, depth, layers, rate] = size;
  const std::int64_t width = heads * depth;
  Expr x = dropout(embedding(net["wte"], tokens, words, width) +
                       net.parameter("wpe", {length, width}, nn::normal_init(0.02)),
                   rate);
  for (int i = 0; i < layers; ++i) {
    const nn::Module block = net["h"][std::to_string(i)];
    const Expr all = linear(block["qkv"], layer_norm(block["ln_1"], x), 3 * width);
    const auto part = [&](std::int64_t which) {
      return transpose(reshape(slice(all, 2, which * width, (which + 1) * width),
                               {rows, size.length, size.heads, size.depth}),
                       {0, 2, 1, 3});
    };
    const Expr seen = attention(part(0), part(1), part(2), {.causal = true, .dropout = rate});
    x = x + dropout(linear(block["out"], reshape(transpose(seen, {0, 2, 1, 3}), x.dims()), width),
                    rate);
    const Expr hidden = gelu_tanh(linear(block["fc"], layer_norm(block["ln_2"], x), 4 * width));
    x = x + dropout(linear(block["proj"], hidden, width), rate);
  }
  return linear(net["wte"], layer_norm(net["ln_f"], x), words, false);
}

// Two blocks with RMS norms and two heads of 16. The first has rotary positions. The second takes
// q, k and v apart as timm's models do.
inline Expr rotary_transformer(const nn::Module& net, const Expr& tokens, std::int64_t words) {
  const Dim length = tokens.dims()[1];
  Expr x = embedding(net["words"], tokens, words, 32);
  for (const std::string name : {"rotary", "stacked"}) {
    const nn::Module block = net[name];
    const Expr all = linear(block["qkv"], rms_norm(block["norm"], x), 3 * 32);
    const Expr stack = transpose(reshape(all, {rows, length, 3, 2, 16}), {2, 0, 3, 1, 4});
    const auto part = [&](int which) {
      const Expr heads = squeeze(slice(stack, 0, which, which + 1), 0);
      const bool turns = name == "rotary" && which < 2;
      return turns ? nn::rotary_positions(heads, arange(length, DType::i64)) : heads;
    };
    const Expr seen = attention(part(0), part(1), part(2), {.causal = true});
    x = x + silu(linear(block["out"], reshape(transpose(seen, {0, 2, 1, 3}), x.dims()), 32));
  }
  return linear(net["head"], x, words);
}

// ResNet-50 has the depths 3, 4, 6 and 3, and a first width of 64.
inline Expr resnet(const nn::Module& net, const Expr& images, const std::vector<int>& depths,
                   std::int64_t width, std::int64_t classes) {
  int layers = 0;
  const auto normed = [&](const Expr& x, std::int64_t filters, int taps, int stride = 1) {
    const nn::Module layer = net[std::to_string(layers++)];
    return batch_norm(layer["norm"], conv2d(layer["conv"], x, filters, taps,
                                            {.stride = stride, .padding = taps / 2}, false));
  };
  Expr x = max_pool2d(relu(normed(images, width, 7, 2)), 3, {.stride = 2, .padding = 1});
  for (int stride = 1; const int depth : depths) {
    for (int i = 0; i < depth; ++i) {
      const Expr inner = relu(normed(relu(normed(x, width, 1)), width, 3, i == 0 ? stride : 1));
      const Expr outer = normed(inner, 4 * width, 1);
      x = relu(outer + (i == 0 ? normed(x, 4 * width, 1, stride) : x));
    }
    stride = 2;
    width *= 2;
  }
  return linear(net["fc"], nn::global_avg_pool2d(x), classes);
}

}  // namespace tutti::test
