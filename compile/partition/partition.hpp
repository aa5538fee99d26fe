// Splits one Work over the ranks of a host, as threads would share it. A grid says into how many
// ranges each loop of its LoopNest is cut, and a cost model chooses the grid.
//
//   dW[1024, 784] = dY^T X, of 128 rows, on 4 ranks:  4 x 1 x 1. Each writes 256 rows of dW.
//   dW[16, 27] = dY^T X, of 100,000 rows:             1 x 1 x 4. Each writes a partial dW.
//
// Where a part needs some columns of a buffer and its Work cannot address those, they are copied
// to the rank's staging memory and back. So no kernel needs to know of parts.
#pragma once

#include <optional>

#include "compile/partition/loop_nest.hpp"

namespace tutti::detail {

using Grid = std::array<int, most_loops>;

// Nanoseconds that a barrier of so many ranks costs each of them.
double barrier_cost(int ranks);

class Partition {
 public:
  // In the launches of a part, these stand for two buffers besides the Work's own.
  static constexpr int partials = -1;  // It is shared by all parts.
  static constexpr int staging = -2;   // It is the rank's own.

  // What the parts read or write of one buffer. Each range covers all that its part touches.
  struct Access {
    int buffer;
    bool writes;
    std::vector<ByteRange> by_part;
  };

  // `work` must outlive the partition.
  Partition(const Work& work, Grid grid) : Partition(loop_nest_of(work), grid) {}
  // The grid of at most `ranks` parts that is expected to finish first. With `finest`, only those
  // with the most parts are considered, however little work they have.
  static Partition best(const Work& work, int ranks, bool finest = false,
                        bool may_be_partial = true);

  int parts() const { return grid_[0] * grid_[1] * grid_[2]; }
  double cost() const { return cost_; }  // Nanoseconds for the slowest part.
  WorkList launches(int part) const;
  std::vector<Access> accesses() const;
  std::size_t staging_bytes() const;

  // The parts may write partial results for the buffers from `first_reduced` on, each of which then
  // has an equal share of `partial_bytes`. This makes one such buffer of its share.
  std::optional<Work> reduction() const;
  int first_reduced() const { return static_cast<int>(nest_.operands.size()) - nest_.reduced; }
  std::size_t partial_bytes() const;

 private:
  struct Box;
  Partition(LoopNest nest, Grid grid);
  static Box box_of(const LoopNest& nest, const LoopNest::Operand& operand,
                    const LoopRanges& ranges);
  static double cost_of(const LoopNest& nest, Grid grid);
  LoopRanges ranges_of(int part) const;
  WorkList::Part place_of(int buffer, int part) const;

  LoopNest nest_;
  Grid grid_;
  double cost_;
};

}  // namespace tutti::detail
