// --init and --save: reading and writing the model's weights, without the optimizer's state.
#pragma once

#include "trainer.hpp"

namespace tutti::app {

using Weights = std::map<std::string, Array>;

Weights read_init(const TrainOptions& options);
// Returns the number of classes that the weights have, and throws Error if the labels have more.
std::int64_t classes_for(const Weights& weights, const Dataset& data, const TrainOptions& options);
void start_from_weights(Trainer& trainer, const Weights& weights, const TrainOptions& options);
// Returns false, after a message, if the file could not be written.
bool save_weights(Trainer& trainer, const TrainOptions& options, const std::filesystem::path& path);

// Throws Error, with a message that starts with `context`, for a NaN or an infinity.
void require_finite(const Weights& weights, const std::string& context);

}  // namespace tutti::app
