#include "batches.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "text.hpp"

namespace tutti::app {

Batches::Batches(std::int64_t samples, const TrainOptions& options)
    : samples_(samples),
      size_(options.batch_size),
      shuffle_(options.shuffle),
      seed_(options.team.seed) {
  if (size_ > samples) fail("--batch-size ", size_, " exceeds the ", samples, " training samples");
}

Selection Batches::at(std::int64_t step) {
  const std::int64_t first = step % per_epoch() * size_;
  return shuffle_ ? Selection(rows_at(step)) : Range{first, first + size_};
}

std::vector<std::int64_t> Batches::rows_at(std::int64_t step) {
  const std::int64_t first = step % per_epoch() * size_;
  if (const std::int64_t epoch = step / per_epoch(); epoch != epoch_) {
    epoch_ = epoch;
    order_.resize(samples_);
    std::iota(order_.begin(), order_.end(), 0);
    std::seed_seq seeds{seed_, seed_ >> 32, static_cast<std::uint64_t>(epoch)};  // 32 bits of each
    if (shuffle_) std::ranges::shuffle(order_, std::mt19937_64(seeds));
  }
  return {order_.begin() + first, order_.begin() + first + size_};
}

}  // namespace tutti::app
