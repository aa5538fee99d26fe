// Weights that have positions and no names, as np.savez(file, *values) writes them.
#pragma once

#include <map>
#include <string>

#include "options.hpp"

namespace tutti::app {

using Weights = std::map<std::string, Array>;

bool is_positional(const Weights& arrays);
// The same under the model's names and in its layout. Throws Error if they do not fit.
Weights name_by_position(const nn::Module& net, const Weights& arrays, WeightLayout layout);

}  // namespace tutti::app
