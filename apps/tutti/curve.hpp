// A small plot of the loss, in characters.
#pragma once

#include <string>
#include <vector>

namespace tutti::app {

// A few lines of at most `columns`. Each point is the mean of some steps. Empty if there are too
// few.
std::string loss_curve(std::vector<double> losses, int columns);

}  // namespace tutti::app
