#include "worker/recordings.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

// Enough for variables that alternate between two blocks, under the rotating buffers of a pipeline.
constexpr std::size_t most_recordings = 16;

}  // namespace

Launch* Recordings::find_or_record(const std::vector<void*>& key, Device& device,
                                   const std::function<void()>& body) {
  if (refused_) return nullptr;
  if (const auto found = std::ranges::find(entries_, key, &Entry::key); found != entries_.end()) {
    std::rotate(found, found + 1, entries_.end());
    return entries_.back().recording.get();
  }
  std::unique_ptr<Launch> replaced;
  if (entries_.size() == most_recordings) {
    replaced = std::move(entries_.front().recording);
    entries_.erase(entries_.begin());
  }
  std::unique_ptr<Launch> recording = device.record(body, std::move(replaced));
  refused_ = recording == nullptr;
  return refused_ ? nullptr
                  : entries_.emplace_back(Entry{key, std::move(recording)}).recording.get();
}

}  // namespace tutti::detail
