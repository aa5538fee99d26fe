// Finds where the ranks of a shared plan need a barrier. It keeps what each rank has read and
// written since the last one. Work needs no barrier if, wherever it meets earlier work and either
// writes, each rank meets only its own. So ops that stay within rows follow each other freely.
//
// Ranges are addresses and not values. So a buffer that takes over the bytes of a dead one is a
// hazard like any other, and one that overwrites its operand is too.
#pragma once

#include <memory>

#include "compile/partition/partition.hpp"

namespace tutti::detail {

// A Partition::Access at its address. `memory` tells apart blocks that cannot overlap.
struct Touch {
  Touch(int block, std::size_t start, bool is_write,
        std::shared_ptr<const std::vector<ByteRange>> ranges);
  bool overlaps(const Touch& other) const {
    return memory == other.memory && hull.begin < other.hull.end && other.hull.begin < hull.end;
  }

  int memory;
  std::size_t base;
  bool writes;
  std::shared_ptr<const std::vector<ByteRange>> by_rank;  // Counted from `base`.
  ByteRange hull;
};

class Hazards {
 public:
  bool conflicts_with(std::span<const Touch> touches) const;
  void add(std::span<const Touch> touches);
  void clear() { touches_.clear(); }  // At a barrier.
  bool empty() const { return touches_.empty(); }

 private:
  std::vector<Touch> touches_;
};

}  // namespace tutti::detail
