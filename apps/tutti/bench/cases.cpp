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

Words Case::flags() const {
  Words words{"--model", model, "--dataset", dataset};
  if (data_dir) words.insert(words.end(), {"--data-dir", data_dir->string()});
  words.insert(words.end(), {"--batch-size", cat(batch_size), "--opt", optimizer, "--learning-rate",
                             cat(learning_rate), "--warmup", cat(warmup)});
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
  if (model == "resnet50") chosen.dataset = "synthetic-cifar";
  chosen.batch_size = settings.batch_size.value_or(chosen.batch_size);
  if (find_model(model).takes_tokens) return chosen;
  if (!settings.dataset.empty()) chosen.dataset = settings.dataset;
  if (!chosen.dataset.starts_with("synthetic-")) chosen.data_dir = settings.data_dir;
  return chosen;
}

std::vector<Case> chosen_cases(const Settings& settings, const Words& usual) {
  return map_to_vector(settings.models.empty() ? usual : settings.models,
                       [&](const std::string& model) { return case_for(model, settings); });
}

Words suite_models() { return map_to_vector(suite, &Case::model); }

}  // namespace tutti::app::bench
