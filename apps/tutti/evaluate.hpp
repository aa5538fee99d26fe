// --validate and --predict: running the trained model on the test rows.
#pragma once

#include "report.hpp"
#include "trainer.hpp"

namespace tutti::app {

// Returns the class of every sample, as i64, or its probabilities. It works in batches of the
// training size, which are known to fit in memory.
Array predict(Trainer& trainer, const Split& data, const TrainOptions& options);
// Does the same, and with --validate also puts the accuracy and the experts' loads in the report.
Array evaluate(Trainer& trainer, const Split& data, const TrainOptions& options, Report& report);

}  // namespace tutti::app
