// --stages: cutting a model into a pipeline.
#pragma once

#include "models.hpp"

namespace tutti::app {

// Returns, for each layer but the last, whether a stage ends after it. The cuts make the costliest
// stage as cheap as it can be. This builds the model once, to count each layer's FLOPs.
std::vector<bool> balance_stages(const Model& model, const nn::Module& net, const Expr& x,
                                 ModelOptions options, int stages);

// Returns a ModelOptions::layer_done that calls end_stage at those cuts. It counts its calls, so
// each build of the model needs a new one.
std::function<Expr(const Expr&)> stage_marker(std::vector<bool> ends);

}  // namespace tutti::app
