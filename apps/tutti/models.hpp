// Finds a model by the name that --model gives. The models themselves are in zoo/.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "tutti/nn.hpp"

namespace tutti::app {

struct ModelOptions {
  std::int64_t classes;
  bool dropout;
  nn::MixtureOptions mixture{};
  // A model with experts stores what its mixture returned here.
  std::optional<nn::Mixture>* mixture_made = nullptr;
  // A model passes its value through this wherever a stage may end.
  std::function<Expr(const Expr&)> layer_done = std::identity();
};

struct Model {
  // Builds the logits, [rows, classes], from the samples, [rows, ...], and makes its variables in
  // `net`. Samples are f32, or i64 tokens. Throws Error for samples that the model cannot take.
  std::function<Expr(const nn::Module& net, const Expr& x, const ModelOptions& options)> logits;
  bool takes_tokens = false;
  bool has_experts = false;
  bool sums_loss = false;  // Training differentiates the batch's sum, but reports its mean.
};

Model find_model(const std::string& name);  // Throws Error if there is none.
std::string model_names();

}  // namespace tutti::app
