// One whole run of `tutti train`, from the fork to the last file. train_command.cpp reads its
// flags.
#pragma once

#include "options.hpp"
#include "report.hpp"

namespace tutti::app {

Report train(const TrainOptions& options);

}  // namespace tutti::app
