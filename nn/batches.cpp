// Chooses the rows that each training step takes.
#include "tutti/nn/batches.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "core/mapped_file.hpp"
#include "core/message.hpp"

namespace tutti::nn {

using detail::fail;

Batches::Batches(std::vector<Array> data, const BatchOptions& options)
    : data_(std::move(data)), options_(options) {
  if (data_.empty() || data_[0].shape().empty() || data_[0].shape()[0] == 0)
    fail("Batches needs an array with at least one row");
  rows_ = data_[0].shape()[0];
  for (const Array& array : data_) {
    if (array.shape().empty() || array.shape()[0] != rows_)
      fail("Batches needs equally many rows in each array, unlike ", data_[0].shape(), " and ",
           array.shape());
  }
  if (options.size < 1) fail("the size of a batch must be at least 1, not ", options.size);
  if (options.drop_last && options.size > rows_)
    fail("a batch of ", options.size, " exceeds the ", rows_,
         " rows, so drop_last would leave none");
  options_.size = std::min(options.size, rows_);
}

std::int64_t Batches::per_epoch() const {
  return (rows_ + (options_.drop_last ? 0 : options_.size - 1)) / options_.size;
}

Range Batches::positions_at(std::int64_t step) const {
  if (step < 0) fail("steps count from 0, so there is no batch for step ", step);
  const std::int64_t first = step % per_epoch() * options_.size;
  return {first, std::min(first + options_.size, rows_)};
}

std::int64_t Batches::rows_before(std::int64_t step) const {
  return step / per_epoch() * positions_at(per_epoch() - 1).end + positions_at(step).begin;
}

Selection Batches::at(std::int64_t step) {
  Selection chosen = options_.shuffle ? Selection(indices_at(step)) : positions_at(step);
  for (const Array& array : data_) {
    if (array.is_mapped()) detail::read_ahead(array, indices_at(step + 1));
  }
  return chosen;
}

std::vector<std::int64_t> Batches::indices_at(std::int64_t step) {
  const auto [first, end] = positions_at(step);
  if (!options_.shuffle) {
    std::vector<std::int64_t> indices(end - first);
    std::iota(indices.begin(), indices.end(), first);
    return indices;
  }
  if (const std::int64_t epoch = step / per_epoch(); epoch != epoch_) {
    order_.resize(rows_);
    std::iota(order_.begin(), order_.end(), 0);
    // seed_seq keeps only 32 bits of each word, so the seed is given in two halves.
    std::seed_seq seeds{options_.seed, options_.seed >> 32, static_cast<std::uint64_t>(epoch)};
    std::ranges::shuffle(order_, std::mt19937_64(seeds));
    epoch_ = epoch;
  }
  return {order_.begin() + first, order_.begin() + end};
}

}  // namespace tutti::nn
