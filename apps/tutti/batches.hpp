// Chooses the rows that each training step takes.
#pragma once

#include <cstdint>
#include <vector>

#include "options.hpp"

namespace tutti::app {

// A step's rows depend only on the seed and the step, so a resumed run takes the same ones. A
// shuffled epoch drops its incomplete last batch, since those rows get their turn in other epochs.
// Without shuffling they never would, so the short batch is kept.
class Batches {
 public:
  Batches(std::int64_t samples, const TrainOptions& options);

  std::int64_t per_epoch() const { return (samples_ + (shuffle_ ? 0 : size_ - 1)) / size_; }
  std::int64_t planned_steps() const { return planned_steps_; }  // From --steps or --num-epochs.
  std::int64_t rows_before(std::int64_t step) const;  // The total over all earlier steps.
  Selection at(std::int64_t step);
  std::vector<std::int64_t> rows_at(std::int64_t step);  // As `at`, but always as indices.

 private:
  Range positions_at(std::int64_t step) const;  // Where the step's rows lie in `order_`.

  std::int64_t samples_;
  std::int64_t size_;
  bool shuffle_;
  std::uint64_t seed_;
  std::int64_t planned_steps_;
  std::int64_t epoch_ = -1;  // The epoch that `order_` was made for.
  std::vector<std::int64_t> order_;
};

}  // namespace tutti::app
