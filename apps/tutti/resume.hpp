// --checkpoint and --resume.
#pragma once

#include "trainer.hpp"

namespace tutti::app {

// Saves the run as it is after `steps` steps.
void save_run(Trainer& trainer, const Dataset& data, const TrainOptions& options,
              std::int64_t steps);
// Returns the number of steps done: 0 if there is no checkpoint yet.
std::int64_t resume_run(Trainer& trainer, const Dataset& data, const TrainOptions& options);

// Some of the trainer's variables as they are, with a warning if copies that should be equal are
// not.
nn::Checkpoint capture_run(Trainer& trainer, const std::vector<Shared>& variables,
                           const TrainOptions& options);

}  // namespace tutti::app
