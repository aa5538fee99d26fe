// A Work, seen as up to three nested loops over its buffers. That is all that splitting it takes:
// a part is the same Work with a range of each loop. A matmul has the loops i, j and k:
//
//   buffer   its rows follow   its columns follow
//   a        i                 k
//   b        k                 j
//   out      i                 j
//
// A range of an operand's rows is contiguous, and a range of its columns is not. To split a loop
// that an output does not follow, here k, gives partial results, which must then be reduced.
#pragma once

#include <array>
#include <functional>

#include "ir/work.hpp"

namespace tutti::detail {

inline constexpr int most_loops = 3;
using LoopRanges = std::array<Share, most_loops>;

struct ByteRange {
  bool empty() const { return begin >= end; }
  std::size_t begin = 0, end = 0;
};

struct LoopNest {
  static constexpr int none = -1;

  struct Loop {
    std::int64_t extent = 1;
    std::int64_t grain = 1;  // A part starts at a multiple of this, such as a whole vector.
  };
  // One of the two sides of an operand: `unit` elements for each step of `loop`, or in all.
  struct Side {
    int loop = none;
    std::int64_t unit = 1;
  };
  struct Operand {
    DType dtype{};
    Side rows{}, columns{};
    bool is_output = false;
    double byte_cost = 0.06;  // Nanoseconds, to read or write it as this Work does.
  };

  // Whether a range of the operand's columns must be copied, to be dense.
  bool is_staged(const Operand& operand) const {
    return !has_strides && (operand.is_output || !reads);
  }

  std::array<Loop, most_loops> loops{};
  std::vector<Operand> operands{};     // By buffer of the Work.
  ReduceOp reduce_op = ReduceOp::sum;  // That of partial results.
  int reduced = 1;  // So many of the last buffers may get partial results. They are all alike.
  bool has_strides = false;  // The Work can address a range of columns in place.
  double step_cost = 0;      // Nanoseconds of arithmetic for one step of all the loops.
  int vector_loop = none;    // Its vectors run along this, so a short range is slow.
  std::function<Work(const LoopRanges&)> part{};
  // If set, the inputs are given to each part whole, and this says what the part reads of one.
  // Their Operands then serve only the cost model.
  std::function<ByteRange(int input, const LoopRanges&)> reads{};
};

// The result may refer to `work`. Its costs are those of a nominal core, and not of this machine's,
// so that the same shapes are split alike everywhere.
LoopNest loop_nest_of(const Work& work);
LoopNest elementwise_nest(const work::Elementwise& work);

}  // namespace tutti::detail
