#include "models.hpp"

#include <algorithm>

#include "text.hpp"
#include "zoo/zoo.hpp"

namespace tutti::app {
namespace {

constexpr std::string_view custom_prefix = "custom_mlp:";
constexpr std::string_view custom_form = "custom_mlp:DEPTH,WIDTH,DROP_INPUT,DROP_HIDDEN";
constexpr int most_layers = 1000;

std::vector<std::pair<std::string, Model>> fixed_models() {
  return {{"logreg", {zoo::perceptron(0, 0)}},
          {"mlp", {zoo::perceptron(2, 256)}},
          {"lasagne_mlp", {zoo::perceptron(2, 800, 0.2, 0.5)}},
          {"deep_mlp", {zoo::deep_mlp}},
          {"cnn_3_layers", {zoo::cnn_3_layers}},
          {"lenet", {zoo::lenet}},
          {"lasagne_cnn", {zoo::lasagne_cnn}},
          {"moe_dense", {zoo::moe_dense}},
          {"moe", {.logits = zoo::moe, .has_experts = true}},
          {"rnn", {zoo::row_rnn}},
          {"lstm", {zoo::row_lstm}},
          {"gru", {zoo::row_gru}},
          {"seq_lstm", {.logits = zoo::seq_lstm, .takes_tokens = true, .sums_loss = true}},
          {"vgg16", {zoo::vgg({2, 2, 3, 3, 3})}},
          {"vgg19", {zoo::vgg({2, 2, 4, 4, 4})}},
          {"resnet18", {zoo::resnet({2, 2, 2, 2})}},
          {"resnet34", {zoo::resnet({3, 4, 6, 3})}},
          {"resnet50", {zoo::resnet50}}};
}

Model custom_mlp(const std::string& name) {
  std::string_view rest = std::string_view(name).substr(custom_prefix.size());
  if (std::ranges::count(rest, ',') != 3)
    fail("the model '", name, "' needs four numbers: ", custom_form);
  const auto next = [&]<class T>(const char* what, T lowest, T highest) {
    const std::string_view word = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    const std::optional<T> value = parse_number<T>(word);
    if (!(value >= lowest && value <= highest)) {
      fail("in ", custom_form, ", ", what, " must be a ", std::is_integral_v<T> ? "whole " : "",
           "number from ", lowest, " to ", highest, ", not '", word, "'");
    }
    return *value;
  };
  const int depth = next("DEPTH", 0, most_layers);
  const int width = next("WIDTH", 1, std::numeric_limits<int>::max());
  const double drop_input = next("DROP_INPUT", 0.0, 1.0);
  const double drop_hidden = next("DROP_HIDDEN", 0.0, 1.0);
  return {zoo::perceptron(depth, width, drop_input, drop_hidden)};
}

}  // namespace

Model find_model(const std::string& name) {
  if (name.starts_with(custom_prefix)) return custom_mlp(name);
  for (const auto& [known, model] : fixed_models()) {
    if (known == name) return model;
  }
  fail("unknown model '", name, "'; choose from ", model_names());
}

std::string model_names() { return cat(names_in(fixed_models()), ", ", custom_form); }

}  // namespace tutti::app
