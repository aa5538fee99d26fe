// The training cases: how each model of the zoo is trained when its speed is measured.
#pragma once

#include <string>
#include <vector>

#include "bench/settings.hpp"
#include "options.hpp"

namespace tutti::app::bench {

using Words = std::vector<std::string>;
std::string joined(const Words& words);  // By spaces.

struct Case {
  std::string model;
  int batch_size = 128;
  int warmup = 2;  // steps
  std::string dataset = "fashion-mnist";
  std::string optimizer = "sgd";
  double learning_rate = 0.01;
  std::optional<std::filesystem::path> data_dir{};

  Words flags() const;           // For `tutti train`; all but --steps.
  TrainOptions subject() const;  // Enough to load its data and build its model.
};

// Any model of the zoo has one. The settings may change its batch size and its data.
Case case_for(const std::string& model, const Settings& settings);
// Those of --models or, without it, of `usual`.
std::vector<Case> chosen_cases(const Settings& settings, const Words& usual);
Words suite_models();

}  // namespace tutti::app::bench
