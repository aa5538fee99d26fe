// Matching the arrays of a file of weights to a model's variables.
#pragma once

#include "tutti/nn/module.hpp"

namespace tutti::nn {

using Weights = std::map<std::string, Array>;

// Returns whether the arrays are named arr_0, arr_1 and so on, as np.savez names those that it is
// given without keywords.
bool is_positional(const Weights& arrays);
// Returns one such array for each of `net.variables()`, converted to PyTorch's layout. Throws Error
// if they do not fit.
std::vector<Array> match_by_position(const Module& net, const Weights& arrays, WeightLayout layout);

}  // namespace tutti::nn
