// The training cases: how each model of the zoo is trained when its speed is measured.
#pragma once

#include <string>
#include <vector>

#include "bench/sections.hpp"
#include "options.hpp"

namespace tutti::app::bench {

using Words = std::vector<std::string>;

struct Case {
  std::string model;
  int batch_size = 128;
  int warmup = 2;  // The first steps, which are not timed.
  std::string dataset = "fashion-mnist";
  std::string optimizer = "sgd";
  double learning_rate = 0.01;
  std::optional<std::filesystem::path> data_dir{};

  Words flags() const;           // All the flags for `tutti train` but --steps.
  TrainOptions subject() const;  // Just enough to load the data and build the model.
};

// Returns the case for any model of the zoo. The settings may change its batch size and its data.
Case case_for(const std::string& model, const Settings& settings);
// Returns the cases of --models or, without that flag, of the `usual` models.
std::vector<Case> chosen_cases(const Settings& settings, const Words& usual);
Words suite_models();

}  // namespace tutti::app::bench
