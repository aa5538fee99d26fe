// The batches and the number of steps that the flags ask for.
#pragma once

#include "datasets.hpp"
#include "text.hpp"

namespace tutti::app {

// A shuffled epoch drops its incomplete last batch, since those rows get their turn in other
// epochs. Without shuffling they never would, so the short batch is kept.
inline nn::Batches batches_of(const Split& data, const TrainOptions& options) {
  if (options.batch_size > data.size())
    fail("--batch-size ", options.batch_size, " exceeds the ", data.size(), " training samples");
  return {{data.x, data.y},
          {options.batch_size, options.shuffle, options.team.seed, options.shuffle}};
}

inline std::int64_t planned_steps(const nn::Batches& batches, const TrainOptions& options) {
  return options.steps ? *options.steps : options.epochs * batches.per_epoch();
}

}  // namespace tutti::app
