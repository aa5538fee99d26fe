// --validate and --predict.
#pragma once

#include "report.hpp"
#include "trainer.hpp"

namespace tutti::app {

// Returns the class of every sample, as i64, and with --validate fills in the report. It goes in
// batches of the training size, which fit in memory.
Array evaluate(Trainer& trainer, const Split& data, const TrainOptions& options, Report& report);
Array predict(Trainer& trainer, const Split& data,
              const TrainOptions& options);  // Only the classes.

}  // namespace tutti::app
