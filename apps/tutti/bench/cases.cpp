#include "bench/cases.hpp"

#include <algorithm>

#include "models.hpp"
#include "text.hpp"

namespace tutti::app::bench {
namespace {

const std::vector<Case> suite{{"logreg", 128, 200},
                              {"mlp", 128, 50},
                              {"lasagne_mlp", 500, 5, "fashion-mnist", "nesterov"},
                              {"deep_mlp", 2000, 2},
                              {"lenet", 128, 10},
                              {"cnn_3_layers", 128, 3},
                              {"lstm", 128, 10},
                              {"seq_lstm", 128, 10, "synthetic-tokens", "adam", 0.0001},
                              {"moe", 64, 8, "fashion-mnist", "adadelta", 1},
                              {"resnet18", 128, 2, "synthetic-cifar"},
                              {"vgg16", 64, 2, "synthetic-cifar"}};

}  // namespace

std::string joined(const Words& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + word;
  return line;
}

Words Case::flags() const {
  Words words;
  const auto add = [&](const char* flag, const auto& value) {
    words.insert(words.end(), {flag, text(value)});
  };
  add("--model", model);
  add("--dataset", dataset);
  if (data_dir) add("--data-dir", data_dir->string());
  add("--batch-size", batch_size);
  add("--opt", optimizer);
  add("--learning-rate", learning_rate);
  add("--warmup", warmup);
  return words;
}

TrainOptions Case::subject() const {
  TrainOptions options;
  options.model = model;
  options.tokens = find_model(model).takes_tokens;
  options.dataset = dataset;
  options.data_dir = data_dir;
  return options;
}

Case case_for(const std::string& model, const Settings& settings) {
  const auto found = std::ranges::find(suite, model, &Case::model);
  Case chosen = found != suite.end() ? *found : Case{model};
  chosen.batch_size = settings.batch_size.value_or(chosen.batch_size);
  if (find_model(model).takes_tokens) return chosen;
  if (!settings.dataset.empty()) chosen.dataset = settings.dataset;
  if (!chosen.dataset.starts_with("synthetic-")) chosen.data_dir = settings.data_dir;
  return chosen;
}

std::vector<Case> chosen_cases(const Settings& settings, const Words& usual) {
  std::vector<Case> cases;
  for (const std::string& model : settings.models.empty() ? usual : settings.models)
    cases.push_back(case_for(model, settings));
  return cases;
}

Words suite_models() {
  Words models;
  for (const Case& entry : suite) models.push_back(entry.model);
  return models;
}

}  // namespace tutti::app::bench
