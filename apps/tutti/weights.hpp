// --init and --save: reading and writing the model's weights, without the optimizer's state.
#pragma once

#include "trainer.hpp"

namespace tutti::app {

void start_from_weights(Trainer& trainer, const TrainOptions& options);
// Returns false, after a message, if the file could not be written.
bool save_weights(Trainer& trainer, const TrainOptions& options, const std::filesystem::path& path);

// Throws Error, with a message that starts with `context`, for a NaN or an infinity.
void require_finite(const std::map<std::string, Array>& weights, const std::string& context);

}  // namespace tutti::app
