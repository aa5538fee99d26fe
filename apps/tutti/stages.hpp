// --stages: cutting a model into a pipeline.
#pragma once

#include "models.hpp"

namespace tutti::app {

// After which of the model's layers a stage ends, so that the costliest stage is as cheap as can
// be. Builds the model once to find out.
std::vector<bool> balance_stages(const Model& model, const nn::Module& net, const Expr& x,
                                 ModelOptions options, int stages);

// A ModelOptions::layer_done that ends those stages. It serves for one building of the model.
std::function<Expr(const Expr&)> stage_marker(std::vector<bool> ends);

}  // namespace tutti::app
