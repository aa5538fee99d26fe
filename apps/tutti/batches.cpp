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
      seed_(options.team.seed),
      planned_steps_(options.steps ? *options.steps : options.epochs * per_epoch()) {
  if (size_ > samples) fail("--batch-size ", size_, " exceeds the ", samples, " training samples");
}

Range Batches::positions_at(std::int64_t step) const {
  const std::int64_t first = step % per_epoch() * size_;
  return {first, std::min(first + size_, samples_)};
}

std::int64_t Batches::rows_before(std::int64_t step) const {
  return step / per_epoch() * positions_at(per_epoch() - 1).end + positions_at(step).begin;
}

Selection Batches::at(std::int64_t step) {
  return shuffle_ ? Selection(rows_at(step)) : positions_at(step);
}

std::vector<std::int64_t> Batches::rows_at(std::int64_t step) {
  if (const std::int64_t epoch = step / per_epoch(); epoch != epoch_) {
    epoch_ = epoch;
    order_.resize(samples_);
    std::iota(order_.begin(), order_.end(), 0);
    // seed_seq keeps only 32 bits of each word, so the seed is given in two halves.
    std::seed_seq seeds{seed_, seed_ >> 32, static_cast<std::uint64_t>(epoch)};
    if (shuffle_) std::ranges::shuffle(order_, std::mt19937_64(seeds));
  }
  const auto [first, end] = positions_at(step);
  return {order_.begin() + first, order_.begin() + end};
}

}  // namespace tutti::app
