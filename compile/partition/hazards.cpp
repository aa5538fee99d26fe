#include "compile/partition/hazards.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

// Each new touch is compared with all that are kept. Beyond so many, a barrier keeps that linear.
constexpr std::size_t most_kept = 1024;

ByteRange merged(ByteRange a, ByteRange b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

ByteRange range_of(const Touch& touch, std::size_t rank) {
  if (rank >= touch.by_rank->size()) return {};
  const ByteRange& range = (*touch.by_rank)[rank];
  return {touch.base + range.begin, touch.base + range.end};
}

// Whether all that one rank touches in either lies before all that the next does.
bool keeps_ranks_apart(const Touch& a, const Touch& b) {
  std::size_t end = 0;
  for (std::size_t rank = 0; rank < std::max(a.by_rank->size(), b.by_rank->size()); ++rank) {
    const ByteRange both = merged(range_of(a, rank), range_of(b, rank));
    if (both.empty()) continue;
    if (both.begin < end) return false;
    end = both.end;
  }
  return true;
}

}  // namespace

Touch::Touch(int block, std::size_t start, bool is_write,
             std::shared_ptr<const std::vector<ByteRange>> ranges)
    : memory(block), base(start), writes(is_write), by_rank(std::move(ranges)) {
  for (std::size_t rank = 0; rank < by_rank->size(); ++rank)
    hull = merged(hull, range_of(*this, rank));
  if (hull.empty()) hull = {};
}

bool Hazards::conflicts_with(std::span<const Touch> touches) const {
  return touches_.size() > most_kept || std::ranges::any_of(touches, [&](const Touch& next) {
           return std::ranges::any_of(touches_, [&](const Touch& earlier) {
             return (earlier.writes || next.writes) && earlier.overlaps(next) &&
                    !keeps_ranks_apart(earlier, next);
           });
         });
}

void Hazards::add(std::span<const Touch> touches) {
  touches_.insert(touches_.end(), touches.begin(), touches.end());
}

}  // namespace tutti::detail
