// Which rows each step takes.
#pragma once

#include <cstdint>
#include <vector>

#include "options.hpp"

namespace tutti::app {

// A step's rows depend on the seed and the step alone. A shuffled epoch drops its incomplete last
// batch, whose rows have their turn in another. In order they would have none, so it is kept.
class Batches {
 public:
  Batches(std::int64_t samples, const TrainOptions& options);

  std::int64_t per_epoch() const { return (samples_ + (shuffle_ ? 0 : size_ - 1)) / size_; }
  std::int64_t planned_steps() const { return planned_steps_; }  // By --steps or --num-epochs.
  std::int64_t rows_before(std::int64_t step) const;  // How many the earlier steps take in all.
  Selection at(std::int64_t step);
  std::vector<std::int64_t> rows_at(std::int64_t step);  // The same, listed.

 private:
  Range places_at(std::int64_t step) const;  // In the epoch's order.

  std::int64_t samples_;
  std::int64_t size_;
  bool shuffle_;
  std::uint64_t seed_;
  std::int64_t planned_steps_;
  std::int64_t epoch_ = -1;  // the one that `order_` is for
  std::vector<std::int64_t> order_;
};

}  // namespace tutti::app
