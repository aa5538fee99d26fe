// Which rows each step takes.
#pragma once

#include <cstdint>
#include <vector>

#include "options.hpp"

namespace tutti::app {

// A step's rows depend on the seed and the step alone. An epoch drops its incomplete last batch.
class Batches {
 public:
  Batches(std::int64_t samples, const TrainOptions& options);

  std::int64_t per_epoch() const { return samples_ / size_; }
  Selection at(std::int64_t step);
  std::vector<std::int64_t> rows_at(std::int64_t step);  // The same, listed.

 private:
  std::int64_t samples_;
  std::int64_t size_;
  bool shuffle_;
  std::uint64_t seed_;
  std::int64_t epoch_ = -1;  // the one that `order_` is for
  std::vector<std::int64_t> order_;
};

}  // namespace tutti::app
