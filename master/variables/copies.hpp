// Every rank's copy of one variable. On the CPU equal copies can be one buffer, and they are then
// also one entry here. So a call's work on the master does not grow as ranks times variables.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "master/memory/device_memory.hpp"

namespace tutti::detail {

class Copies {
 public:
  struct Copy {
    Shape shape;
    // It is empty if the rank is not an owner, or if the value was lost with a worker.
    DeviceBuffer value;
    DeviceBuffer spare;  // The previous value's buffer, kept for a rank to write the next one into.
    // If set, `spare` equals `value` in all rows but these. See Transaction::reserve_rows.
    std::optional<std::vector<Share>> outdated_rows{};
  };

  explicit Copies(Topology topology) : topology_(topology), list_(topology.team_size()) {}

  std::size_t size() const { return topology_.team_size(); }
  const Copy& operator[](std::size_t rank) const { return list_[list_.size() == 1 ? 0 : rank]; }
  std::span<const Copy> entries() const { return list_; }  // By rank, or one for all.

  // A rank's own entry, to change it.
  Copy& own(int rank) {
    for (int other = static_cast<int>(list_.size()); other < topology_.team_size(); ++other)
      list_.push_back({list_[0].shape, list_[0].value, {}});
    if (std::exchange(is_one_, false)) {
      std::swap(list_[0], list_[first_here()]);  // That rank keeps the spare.
      for (int other = 0; other < topology_.team_size(); ++other) {
        if (!topology_.is_here(other))
          list_[other].value = {{1, {nullptr, list_[other].value.size()}}, {}};
      }
    }
    return list_[rank];
  }
  // Makes this host's first entry stand for all. That is right if they are equal, or about to be.
  // The others' buffers are freed, unless they are moved to `dropped`.
  Copy& as_one(std::vector<DeviceBuffer>* dropped = nullptr) {
    if (!std::exchange(is_one_, true)) {
      std::swap(list_[0], list_[first_here()]);
      for (std::size_t other = 1; dropped != nullptr && other < list_.size(); ++other)
        dropped->push_back(std::move(list_[other].value));
      list_.resize(1);
    }
    return list_[0];
  }

 private:
  int first_here() const { return topology_.starts[topology_.host]; }

  Topology topology_;
  std::vector<Copy> list_;
  bool is_one_ = false;
};

}  // namespace tutti::detail
