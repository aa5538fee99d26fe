#include "evaluate.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "text.hpp"

namespace tutti::app {
namespace {

struct Predictions {
  Array wanted(const TrainOptions& options) const {
    return options.probabilities ? probabilities : classes;
  }

  Array classes;
  Array probabilities{};
  std::vector<std::int64_t> load{};  // The number of rows that each expert took.
};

// Throws Error for a row that has no class. A model may turn a NaN into a number, so this checks
// the samples as well as the scores.
void require_classes(const Split& data, const Array& classes) {
  const auto refuse = [](std::int64_t row, const char* cause) {
    fail("test row ", row, " has no class: ", cause);
  };
  if (data.x.dtype() == DType::f32) {
    const auto values = data.x.values<float>();
    const auto bad = std::ranges::find_if_not(values, [](float x) { return std::isfinite(x); });
    if (bad != values.end())
      refuse((bad - values.begin()) / (data.x.size() / data.size()),
             "it holds a NaN or an infinity; remove the row, or fill in the value");
  }
  const auto values = classes.values<std::int64_t>();
  if (const auto bad = std::ranges::find(values, Trainer::no_class); bad != values.end())
    refuse(bad - values.begin(),
           "its scores are not finite; check it and the weights for huge values");
}

Predictions predict_all(Trainer& trainer, const Split& data, const TrainOptions& options,
                        std::int64_t top_k) {
  const Function predict = trainer.predictor(top_k);
  Predictions all{zeros<std::int64_t>({data.size()})};
  for (std::int64_t first = 0; first < data.size(); first += options.batch_size) {
    const Range rows{first, std::min(first + options.batch_size, data.size())};
    std::vector<Array> results;
    trainer.surviving(
        [&] { results = predict({data.x}, {.batch = rows, .slices = options.slices}); });
    std::ranges::copy(results[0].values<std::int64_t>(),
                      all.classes.values<std::int64_t>().data() + first);
    if (options.probabilities) {
      const std::int64_t classes = results[1].shape()[1];
      if (first == 0) all.probabilities = zeros<float>({data.size(), classes});
      std::ranges::copy(results[1].values<float>(),
                        all.probabilities.values<float>().data() + first * classes);
    }
    if (!find_model(options.model).has_experts) continue;
    all.load.resize(results.back().size());
    std::ranges::transform(all.load, results.back().values<std::int64_t>(), all.load.begin(),
                           std::plus());
  }
  require_classes(data, all.classes);
  return all;
}

double accuracy(const Array& predicted, const Array& labels) {
  const auto guesses = predicted.values<std::int64_t>();
  const double correct =
      std::inner_product(guesses.begin(), guesses.end(), labels.values<std::int64_t>().data(), 0.0,
                         std::plus(), std::equal_to());
  return correct / static_cast<double>(labels.size());
}

}  // namespace

Array predict(Trainer& trainer, const Split& data, const TrainOptions& options) {
  return predict_all(trainer, data, options,
                     std::min(options.mixture.top_k, options.mixture.experts))
      .wanted(options);
}

Array evaluate(Trainer& trainer, const Split& data, const TrainOptions& options, Report& report) {
  const std::int64_t trained_k = std::min(options.mixture.top_k, options.mixture.experts);
  const Predictions all = predict_all(trainer, data, options, trained_k);
  if (options.validate) report.accuracy = accuracy(all.classes, data.y);
  if (!options.validate || all.load.empty()) return all.wanted(options);
  report.expert_load = all.load;
  for (const std::int64_t asked : {1, 2, 8}) {
    const std::int64_t k = std::min(asked, options.mixture.experts);
    if (report.accuracy_by_k.contains(k)) continue;
    report.accuracy_by_k[k] =
        k == trained_k ? *report.accuracy
                       : accuracy(predict_all(trainer, data, options, k).classes, data.y);
  }
  return all.wanted(options);
}

}  // namespace tutti::app
