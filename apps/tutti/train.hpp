// One whole run of `tutti train`, from the fork to the last file. train_command.cpp reads its
// flags. `tutti predict` is such a run without steps.
#pragma once

#include "options.hpp"
#include "report.hpp"

namespace tutti::app {

Report train(TrainOptions options);

}  // namespace tutti::app
