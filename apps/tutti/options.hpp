// What `tutti train` was asked to do.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tutti/nn.hpp"

namespace tutti::app {

struct TrainOptions {
  bool takes_steps() const { return steps.value_or(epochs) > 0; }

  std::string model;
  bool tokens = false;  // Whether the model takes tokens, and not images.
  bool dropout = true;
  nn::MixtureOptions mixture;
  bool experts_from_weights = false;  // Their number is that of --init.
  double aux_weight = 0;              // The weight of the balancing loss.
  std::string dataset;
  std::optional<std::filesystem::path> labels;  // Those of a data set that is one npy file.
  std::optional<std::filesystem::path> data_dir;

  ForkOptions team;  // Its seed also gives the first weights and the order of the rows.
  std::optional<double> timeout;  // In seconds.
  nn::Sync sync = nn::Sync::global;
  Precision precision = Precision::f32;
  int slices = 1;
  int stages = 1;

  std::string optimizer_name = "sgd";
  nn::Optimizer optimizer = nn::sgd();
  double learning_rate = 0;  // If it is not given, the optimizer's default.
  double gamma = 1;          // The rate is multiplied by this after each epoch.
  bool cosine = false;
  int rate_warmup = 0;
  double weight_decay = 0;
  std::optional<double> clip_norm;
  bool skip_nan = false;
  int batch_size = 128;
  int epochs = 1;
  std::optional<int> steps;  // If set, it overrides `epochs`.
  int warmup = 0;
  bool shuffle = true;

  std::optional<std::filesystem::path> init;
  nn::WeightLayout init_layout = nn::WeightLayout::by_shapes;
  std::optional<std::filesystem::path> save;
  std::optional<std::filesystem::path> checkpoint;
  double checkpoint_interval = 600;  // In seconds.
  bool resume = false;
  std::optional<std::filesystem::path> predict;
  bool probabilities = false;  // They are predicted, in place of classes.
  std::optional<std::filesystem::path> log;
  std::optional<int> log_interval;
  bool repl = false;
  bool timing = false;
  bool dry_run = false;
  bool validate = false;
  bool json = false;
};

}  // namespace tutti::app
