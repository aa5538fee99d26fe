// `tutti train`.
#pragma once

#include "options.hpp"
#include "report.hpp"

namespace tutti::app {

Report train(const TrainOptions& options);

}  // namespace tutti::app
