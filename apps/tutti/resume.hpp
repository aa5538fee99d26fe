// --checkpoint and --resume. On top of nn::Checkpoint, this records the run's position and settings
// in the notes, and on resuming refuses or announces any setting that has changed.
#pragma once

#include "trainer.hpp"

namespace tutti::app {

// What a checkpoint keeps of a run, beside its variables and settings.
struct Position {
  std::int64_t steps = 0;               // The number of steps that are done.
  std::optional<double> chosen_rate{};  // A rate set at the prompt, which replaces the schedule.
};

using Notes = decltype(nn::Checkpoint::notes);

class Checkpoints {
 public:
  Checkpoints(Trainer& trainer, const Dataset& data, const TrainOptions& options);

  // Returns false, after a message, if the file could not be written.
  bool save(const Position& position) const;
  // Restores the variables. With no checkpoint yet, the position is the start.
  Position resume() const;

 private:
  Position restore(nn::Checkpoint checkpoint) const;

  Trainer& trainer_;
  const Dataset& data_;
  const TrainOptions& options_;
  Notes other_settings_;  // Computed once, since they include a checksum of the data.
};

// Reads some of the trainer's variables, and warns if copies that should be equal have drifted.
nn::Checkpoint capture_run(Trainer& trainer, const std::vector<Shared>& variables,
                           const TrainOptions& options);

}  // namespace tutti::app
