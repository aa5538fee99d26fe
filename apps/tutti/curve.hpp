// A small plot of the loss, in characters, which a terminal shows at the end of training.
#pragma once

#include <string>
#include <vector>

namespace tutti::app {

// Returns a few lines that are at most `columns` wide, or nothing if there are too few steps or
// columns. Each point is the mean of some steps.
std::string loss_curve(std::vector<double> losses, int columns);

}  // namespace tutti::app
