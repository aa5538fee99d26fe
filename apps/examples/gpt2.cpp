// Fine-tunes Hugging Face's GPT-2, goes on from a prompt, and saves a model that `transformers`
// loads. Usage: example_gpt2 [MODEL_FOLDER TOKENS.npy OUTPUT_FOLDER STEPS], or else it tries a tiny
// model. The tokens are [rows, any length], padded on the right with -1.
#include <filesystem>

#include "check.hpp"

namespace {

using tt::Expr;
using tt::nn::Module;

struct Gpt2 {
  // Hugging Face keeps these matrices as [inputs, outputs].
  static Expr dense(const Module& net, const Expr& x, std::int64_t features) {
    auto weight =
        net.parameter("weight", {*x.dims()[2].fixed(), features}, tt::nn::normal_init(0.02));
    return matmul(x, weight) + net.parameter("bias", {features}, tt::nn::constant_init(0));
  }

  // Returns the logits. `cache` has each layer's keys and values so far, or is empty, and grows.
  Expr operator()(const Expr& tokens, const Expr& positions, std::vector<Expr>& cache) const {
    auto x = embedding(net["wte"], tokens, words, width) +
             embedding(net["wpe"], positions, context, width);
    cache.resize(layers, tt::full({tt::rows, 2 * heads, 0, 64}, 0));
    for (int i = 0; i < layers; ++i) {
      const Module block = net["h"][std::to_string(i)];
      auto all = dense(block["attn.c_attn"], layer_norm(block["ln_1"], x), 3 * width);
      all = transpose(reshape(all, {tt::rows, x.dims()[1], 3 * heads, 64}), {0, 2, 1, 3});
      cache[i] = tt::concatenate({cache[i], slice(all, 1, heads)}, 2);
      auto seen = attention(slice(all, 1, 0, heads), slice(cache[i], 1, 0, heads),
                            slice(cache[i], 1, heads), {.causal = true});
      x = x + dense(block["attn.c_proj"], reshape(transpose(seen, {0, 2, 1, 3}), x.dims()), width);
      auto hidden = gelu_tanh(dense(block["mlp.c_fc"], layer_norm(block["ln_2"], x), 4 * width));
      x = x + dense(block["mlp.c_proj"], hidden, width);
    }
    return linear(net["wte"], layer_norm(net["ln_f"], x), words, false);  // The weight is tied.
  }

  std::int64_t words, context, width, layers, heads = width / 64;
  Module net{};
};

// Returns a function from the tokens, and as many positions as the batch needs, to its loss.
tt::Function trainer(tt::Team& team, const Gpt2& model, double rate) {
  const tt::Dim length("length");
  auto padded = tt::input<std::int64_t>("tokens", {tt::rows, tt::Dim("padded")});
  auto positions = tt::input<std::int64_t>("positions", {length});
  std::vector<Expr> cache;
  auto logits = model(maximum(slice(padded, 1, 0, length), 0), positions, cache);
  auto next = slice(padded, 1, 1, length + 1);
  auto loss = sum(cross_entropy(logits, next, {.ignore = -1})) /
              cast(maximum(sum(next >= 0), 1), tt::DType::f32);
  auto gradients = tt::nn::clip_by_global_norm(tt::nn::gradients(loss, model.net.parameters()), 1);
  return team.function({.inputs = {padded, positions},
                        .outputs = {loss},
                        .updates = tt::nn::adamw().apply(model.net.parameters(), gradients, rate)});
}

void train(const tt::Function& step, const tt::Array& tokens, std::int64_t steps) {
  tt::nn::Batches batches({tokens}, {.size = 4, .shuffle = false});
  tt::nn::Progress progress(batches, steps, {.steps_per_line = steps < 10 ? 1 : 10});
  for (std::int64_t done = 0; done < steps; ++done) {
    std::vector<std::int64_t> positions{0};
    for (const std::int64_t row : batches.indices_at(done)) {
      const auto text = tokens.slice(row, row + 1).values<std::int64_t>();
      while (positions.size() + 1 < text.size() && text[positions.size() + 1] >= 0)
        positions.push_back(std::ssize(positions));
    }
    progress.step_done(
        step({tokens, tt::array({-1}, positions)}, {.batch = batches.at(done)})[0].item<double>());
  }
}

// Appends the likeliest tokens. After the prompt, each call takes only the last of them.
std::vector<std::int64_t> generate(tt::Team& team, const Gpt2& model,
                                   std::vector<std::int64_t> text, int count) {
  const tt::Dim past("past"), fresh("fresh");
  tt::FunctionSpec spec{.inputs = {tt::input<std::int64_t>("tokens", {tt::rows, fresh})}};
  std::vector<Expr> cache(model.layers);
  for (Expr& each : cache)
    spec.inputs.push_back(each = tt::input<float>("cache", {tt::rows, 2 * model.heads, past, 64}));
  spec.outputs = {
      argmax(slice(model(spec.inputs[0], arange(fresh) + extent(past), cache), 1, -1), 2)};
  spec.outputs.insert(spec.outputs.end(), cache.begin(), cache.end());
  const tt::Function next = team.function(spec);
  std::vector<tt::Array> state(model.layers + 1, tt::zeros<float>({1, 2 * model.heads, 0, 64}));
  for (state[0] = tt::array({1, -1}, text); count-- > 0;)
    text.push_back((state = next(state))[0].item<std::int64_t>());
  return text;
}

}  // namespace

int main(int argc, char** argv) try {
  tt::Team team = tt::fork();
  if (argc == 1) {
    const Gpt2 tiny{12, 8, 128, 2};
    train(trainer(team, tiny, 2e-3),
          tt::array<std::int64_t>({2, 6}, {3, 1, 4, 1, 5, 9, 2, 7, 1, 8, -1, -1}), 60);
    check(generate(team, tiny, {3, 1}, 4) == std::vector<std::int64_t>{3, 1, 4, 1, 5, 9} &&
              generate(team, tiny, {2}, 3) == std::vector<std::int64_t>{2, 7, 1, 8},
          "it recites both of its texts");
    return 0;
  }
  if (argc != 5) throw std::invalid_argument("give MODEL_FOLDER TOKENS.npy OUTPUT_FOLDER STEPS");
  const std::filesystem::path folder = argv[1], output = argv[3];
  const auto file = tt::map_safetensors(folder);
  const std::string root = file.contains("wte.weight") ? "" : "transformer.";
  const tt::Shape table = file.at(root + "wte.weight").shape();
  Gpt2 model{table[0], file.at(root + "wpe.weight").shape()[0], table[1], 0};
  while (file.contains(root + "h." + std::to_string(model.layers) + ".ln_1.bias")) ++model.layers;
  const tt::Function step = trainer(team, model, 5e-5);
  // The file's causal masks are not needed.
  const auto left = model.net.load(team, file, {.rename = {{root, ""}}, .strict = false});
  check(left.kept.empty(), "the file has every weight");
  std::filesystem::create_directories(output);
  copy_file(folder / "config.json", output / "config.json",
            std::filesystem::copy_options::overwrite_existing);
  const tt::Array tokens = tt::load_npy(argv[2]).astype(tt::DType::i64);
  train(step, tokens, std::stoi(argv[4]));
  tt::save_safetensors(output / "model.safetensors", model.net.weights(team));
  for (const std::int64_t token : generate(team, model, {tokens.values<std::int64_t>()[0]}, 20))
    std::cout << token << ' ';
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
