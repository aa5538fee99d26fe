#include "worker/router.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/message.hpp"

namespace tutti::detail {

std::int64_t Tally::rows_at(std::int64_t place) const {
  std::int64_t rows = 0;
  for (std::int64_t at = place; at < std::ssize(sent); at += places) rows += sent[at];
  return rows;
}

std::int64_t Tally::padded_rows_at(std::int64_t place) const {
  const auto rows = static_cast<std::size_t>(rows_at(place));
  const std::size_t step = std::max<std::size_t>(std::bit_floor(rows) / 8, 1);
  return std::min(static_cast<std::int64_t>(round_up(rows, step)), most_rows);
}

Router::Router(Device& device, Communicator& communicator, std::function<void()> wait)
    : device_(device), communicator_(communicator), wait_(std::move(wait)) {}

void Router::begin_call(Mesh team, int rank) {
  team_ = team;
  stage_ = team.stage_of(rank);
  replica_ = team.replica_of(rank);
}

void Router::route(Tally& tally, std::int64_t each, std::span<void* const> buffers) {
  const auto results = buffers.subspan(1);
  const std::size_t bytes = tally.entries * sizeof(std::int64_t);
  wait_();
  destinations_.resize(tally.entries);
  device_.copy(destinations_.data(), buffers[0], bytes, Direction::to_cpu, Stream::compute);
  wait_();
  tally.sent.assign(team_.replicas * tally.places, 0);
  sort_entries(std::span(tally.sent).subspan(replica_ * tally.places, tally.places), each);
  device_.copy(results[op::Route::order], order_.data(), bytes, Direction::to_device,
               Stream::compute);
  device_.copy(results[op::Route::back], back_.data(), bytes, Direction::to_device,
               Stream::compute);
  if (team_.replicas > 1) share_counts(tally, results[op::Route::counts]);

  if (std::ssize(mask_) < 2 * tally.most_rows) {
    mask_.assign(tally.most_rows, 1);
    mask_.resize(2 * tally.most_rows, 0);
  }
  std::int64_t place = team_.experts_of(replica_, static_cast<int>(tally.places)).first;
  for (void* mask : results.subspan(op::Route::first_mask)) {
    device_.copy(mask, mask_.data() + mask_.size() / 2 - tally.rows_at(place),
                 tally.padded_rows_at(place), Direction::to_device, Stream::compute);
    ++place;
  }
}

// A counting sort, which is stable.
void Router::sort_entries(std::span<std::int64_t> counts, std::int64_t each) {
  const auto places = std::ssize(counts);
  const auto entries = std::ssize(destinations_);
  next_.assign(places, -1);  // For now, the last row that went to each.
  for (std::int64_t entry = 0; entry < entries; ++entry) {
    const std::int64_t place = destinations_[entry];
    if (place < -1 || place >= places)
      fail("the destination ", place, " is outside [0, ", places, "), and is not -1 for nowhere");
    if (place == -1) continue;
    if (std::exchange(next_[place], entry / each) == entry / each)
      fail("a row is sent to place ", place, " twice; its destinations must differ");
    ++counts[place];
  }
  next_.assign(places + 1, 0);
  std::partial_sum(counts.begin(), counts.end(), next_.begin() + 1);
  order_.resize(entries);
  back_.resize(entries);
  for (std::int64_t entry = 0; entry < entries; ++entry) {
    back_[entry] = next_[destinations_[entry] < 0 ? places : destinations_[entry]]++;
    order_[back_[entry]] = entry;
  }
}

void Router::share_counts(Tally& tally, void* counts) {
  const std::size_t bytes = tally.places * sizeof(std::int64_t);
  std::byte* own = static_cast<std::byte*>(counts) + replica_ * bytes;
  device_.copy(own, &tally.sent[replica_ * tally.places], bytes, Direction::to_device,
               Stream::compute);
  count_bytes_.assign(team_.replicas, bytes);
  const Gathering item{own, counts, count_bytes_};
  device_.order(Stream::collective, Stream::compute);
  communicator_.gather({&item, 1}, {stage_, team_.stages, team_.replicas});
  device_.order(Stream::compute, Stream::collective);
  device_.copy(tally.sent.data(), counts, team_.replicas * bytes, Direction::to_cpu,
               Stream::compute);
  wait_();
}

bool Router::drops_rows(const Tally& tally) const {
  const auto own = std::span(tally.sent).subspan(replica_ * tally.places, tally.places);
  return std::reduce(own.begin(), own.end()) < tally.entries;
}

// Both sides list the runs between two ranks by rising place.
void Router::find_runs(const Tally& tally, void* sorted, std::span<void* const> places,
                       std::size_t row_bytes) {
  const auto add = [&](std::vector<Run>& runs, int replica, std::byte*& data, std::int64_t rows) {
    runs.push_back({team_.rank_at(stage_, replica), data, rows * row_bytes});
    data += rows * row_bytes;
  };
  const auto count = static_cast<int>(tally.places);
  in_batch_.clear();
  auto* next = static_cast<std::byte*>(sorted);
  for (int place = 0; place < count; ++place)
    add(in_batch_, team_.owner_of_expert(place, count), next,
        tally.sent[replica_ * tally.places + place]);
  at_places_.clear();
  for (std::int64_t place = team_.experts_of(replica_, count).first; void* buffer : places) {
    next = static_cast<std::byte*>(buffer);
    for (int replica = 0; replica < team_.replicas; ++replica)
      add(at_places_, replica, next, tally.sent[replica * tally.places + place]);
    ++place;
  }
}

void Router::transfer(std::span<const Run> from, std::span<const Run> to) {
  if (team_.replicas == 1) {  // This may be a solo call, which has no communicator to turn to.
    for (std::size_t i = 0; i < from.size(); ++i)
      device_.copy(to[i].data, from[i].data, from[i].bytes, Direction::on_device, Stream::compute);
    return;
  }
  sends_.clear();
  receives_.clear();
  for (const Run& run : from) sends_.push_back({run.peer, run.data, run.bytes});
  for (const Run& run : to) receives_.push_back({run.peer, run.data, run.bytes});
  device_.order(Stream::collective, Stream::compute);
  communicator_.transfer(sends_, receives_);
  device_.order(Stream::compute, Stream::collective);
}

void Router::dispatch(const Tally& tally, void* sorted, std::span<void* const> places,
                      std::size_t row_bytes) {
  find_runs(tally, sorted, places, row_bytes);
  transfer(in_batch_, at_places_);
  std::int64_t place = team_.experts_of(replica_, static_cast<int>(tally.places)).first;
  for (void* buffer : places) {  // Copies of real rows can hold no bad index, and make no new NaN.
    const std::int64_t rows = tally.rows_at(place);
    device_.copy(static_cast<std::byte*>(buffer) + rows * row_bytes, buffer,
                 (tally.padded_rows_at(place++) - rows) * row_bytes, Direction::on_device,
                 Stream::compute);
  }
}

void Router::retrieve(const Tally& tally, void* sorted, std::span<void* const> places,
                      std::size_t row_bytes) {
  find_runs(tally, sorted, places, row_bytes);
  transfer(at_places_, in_batch_);
}

}  // namespace tutti::detail
