// --checkpoint and --resume.
#pragma once

#include <map>
#include <string>

#include "trainer.hpp"

namespace tutti::app {

// What a checkpoint keeps of a run, beside its variables and settings.
struct Position {
  std::int64_t steps = 0;               // That are done.
  std::optional<double> chosen_rate{};  // Set at the prompt, in place of the schedule.
};

class Checkpoints {
 public:
  Checkpoints(Trainer& trainer, const Dataset& data, const TrainOptions& options);

  // False, after a message, if the file could not be written.
  bool save(const Position& position) const;
  // Restores the variables. With no checkpoint yet, the position is the start.
  Position resume() const;

 private:
  using Notes = std::map<std::string, std::string>;

  Position restore(nn::Checkpoint checkpoint) const;

  Trainer& trainer_;
  const Dataset& data_;
  const TrainOptions& options_;
  Notes fixed_, schedule_, course_;  // See resume.cpp.
};

// Some of the trainer's variables as they are, with a warning if copies that should be equal are
// not.
nn::Checkpoint capture_run(Trainer& trainer, const std::vector<Shared>& variables,
                           const TrainOptions& options);

}  // namespace tutti::app
