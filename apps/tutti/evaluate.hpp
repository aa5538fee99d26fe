// --validate and --predict.
#pragma once

#include "trainer.hpp"

namespace tutti::app {

// The class of every sample, as i64. It goes in batches of the training size, which fit in memory.
Array predict_all(Trainer& trainer, const Split& data, std::int64_t batch_size);
double accuracy(const Array& predicted, const Array& labels);

}  // namespace tutti::app
