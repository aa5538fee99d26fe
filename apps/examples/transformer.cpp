// A small transformer that learns to predict the next character of a text, and then writes its own.
// Usage: example_transformer [FILE [STEPS]]
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <string_view>
#include <vector>

#include "check.hpp"

namespace {

using tt::nn::Module;

constexpr int alphabet = 256;  // A character is a byte.
constexpr int context = 32, width = 64, heads = 4, blocks = 2, batch_rows = 16;
constexpr double drop = 0.1, temperature = 0.5;

constexpr std::string_view own_text =
    "The hall is cold when the players come in. The oboe gives one note, and the others tune to "
    "it. Each player has a part, and no part is the piece. The violins count their rests, the "
    "horns wait for the drum, and the drum waits for a nod. Then the hand comes down, and forty "
    "players make one sound. At the back of the hall, nobody can tell how many there are.\n";

tt::Expr block(const Module& net, tt::Expr x) {
  auto seen = self_attention(net["attention"], layer_norm(net["norm1"], x), heads,
                             {.causal = true, .dropout = drop});
  x = x + dropout(net, seen, drop);
  auto hidden = gelu(linear(net["fc1"], layer_norm(net["norm2"], x), 4 * width));
  return x + dropout(net, linear(net["fc2"], hidden, width), drop);
}

// Maps characters [rows, length] to the logits of each one's successor, [rows, length, alphabet].
tt::Expr model(const Module& net, const tt::Expr& characters) {
  auto x = embedding(net["characters"], characters, alphabet, width) +
           embedding(net["positions"], tt::arange(characters.dims()[1]), context, width);
  for (int i = 0; i < blocks; ++i) x = block(net["blocks"][std::to_string(i)], x);
  return linear(net["head"], layer_norm(net["norm"], x), alphabet);
}

tt::Array bytes(std::string_view text) {
  return tt::array<std::uint8_t>({-1}, {text.begin(), text.end()});
}

// Returns each step's loss.
tt::Array train(tt::Team& team, const Module& net, std::string_view text, int steps) {
  // The workers keep the text, so a row of the batch is only where its window starts.
  auto characters = tt::shared("text", bytes(text));
  auto start = tt::input<std::int64_t>("start", {tt::rows, 1});
  auto rate = tt::input<float>("rate", {});
  auto window = start + tt::arange(context);
  auto logits = model(net, take(characters, window));
  auto loss = mean(cross_entropy(logits, take(characters, window + 1)));

  const std::vector<tt::Shared> parameters = net.parameters();
  auto gradients = tt::nn::clip_by_global_norm(tt::nn::gradients(loss, parameters), 1);
  auto step = team.function({.inputs = {start, rate},
                             .outputs = {loss},
                             .updates = tt::nn::adam().apply(parameters, gradients, rate)});

  const tt::nn::Schedule schedule = tt::nn::warmed_up(tt::nn::cosine_decay(0.01, steps), 20);
  std::mt19937_64 random(1);
  tt::Array starts = team.data<std::int64_t>({batch_rows, 1});
  std::vector<float> losses;
  for (int done = 0; done < steps; ++done) {
    for (auto& each : starts.values<std::int64_t>()) each = random() % (text.size() - context);
    losses.push_back(step({starts, schedule(done)})[0].item<float>());
    if (done % 50 == 49) std::cout << "step " << done + 1 << ": loss " << losses.back() << '\n';
  }
  return tt::array({steps}, losses);
}

// Goes on from `text`, a character at a time.
std::string sample(tt::Team& team, const Module& net, std::string text, int count) {
  // A named axis takes any length, so the same function serves while the text is still short.
  auto recent = tt::input<std::uint8_t>("recent", {tt::rows, tt::Dim("length")});
  auto logits = slice(model(net.evaluation(), recent), 1, -1) / temperature;
  // With this Gumbel noise, each logit is the largest as often as its softmax says.
  auto noise = -log(-log(tt::uniform(logits.dims())));
  auto draw = team.function({.inputs = {recent}, .outputs = {argmax(logits + noise, -1)}});
  for (int i = 0; i < count; ++i) {
    const std::string last = text.substr(text.size() - std::min<std::size_t>(text.size(), context));
    text += draw({bytes(last).reshape({1, -1})})[0].item<char>();
  }
  return text;
}

tt::Array first_losses(int workers, std::string_view text) {
  tt::Team team = tt::fork({.workers = workers});
  return train(team, Module(), text, 5);
}

}  // namespace

int main(int argc, char** argv) {
  std::string text(own_text);
  if (argc > 1) {
    std::ostringstream contents;
    contents << std::ifstream(argv[1], std::ios::binary).rdbuf();
    text = contents.str();
  }
  const int steps = argc > 2 ? std::atoi(argv[2]) : 300;
  if (text.size() <= context || steps < 1) {
    std::cerr << "usage: " << argv[0] << " [FILE [STEPS]], with a readable file of more than "
              << context << " bytes, and at least one step\n";
    return 2;
  }

  tt::Team team = tt::fork();
  const Module net;
  const auto losses = train(team, net, text, steps).values<float>();
  std::cout << sample(team, net, text.substr(0, 8), 200) << '\n';

  // How far the loss falls on another text is up to that text.
  if (argc == 1) check(losses.back() < losses.front() / 10, "the loss fell to under a tenth");
  check(nearly_equal(first_losses(3, text), first_losses(1, text)),
        "three workers' first losses are those of one, dropout included");
}
