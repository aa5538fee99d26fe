// The interface between the compiler and the devices: ops as plain data, with every extent known. A
// worker turns each step of a schedule into a Work, and Device::prepare turns that into a Launch.
//
// Buffers are dense and row-major, aligned at least to their element. A launch gets its inputs,
// then its outputs, and writes every element of the outputs. Any extent may be zero, and the
// address of an empty buffer may be null. No output overlaps an input, except where Elementwise
// says so.
//
// bf16 and f16 occur only in Elementwise, Copy, Concat and Take, and bf16 also in the products:
// Matmul, Convolution and Attention. Those accumulate in f32, and round only their results.
//
// In the shared plan, a rank's part of a Work is a smaller Work (compile/partition). Only the CPU
// device runs that plan, so no other is given the fields that are marked "for a part".
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/reduce_op.hpp"
#include "core/shape.hpp"
#include "ir/elementwise.hpp"
#include "ir/linear_algebra.hpp"
#include "tutti/error.hpp"

namespace tutti::detail::work {

// A device throws this for an index out of range. Its message already names the op, because a GPU
// reports the index long after that op was queued.
struct IndexError : Error {
  using Error::Error;
};

// The rounding error of an f32 sum grows with its length, so devices keep longer sums in f64.
inline constexpr std::int64_t longest_f32_sum = 64;

// Which rows before this micro-batch an op counts: none, the worker's or the team's. See
// MicroBatch.
enum class RowsBefore : std::uint8_t { none, in_worker, in_team };

// out[i] = i + per_row * (the rows before), converted as by `cast` from i64.
struct Iota {
  DType dtype;
  std::int64_t count;
  std::int64_t per_row;
  RowsBefore rows_before;
};

// Uniform floats in [0, 1), for an output of [outer, rows, inner]. device/philox.hpp defines the
// number at a position, and element (o, r, i) has the position
//   (o * team_rows + (per_row ? MicroBatch::first_in_team : 0) + r) * inner + i.
// If `indexed`, the launch has one input, i64 [rows], and the position is instead
//   (o * team_rows + input[r]) * inner + i.
// A bool output says whether the f32 number is at least `threshold`.
struct Uniform {
  DType dtype;
  AxisSplit extents;
  std::int64_t team_rows;
  bool per_row;
  std::uint32_t ordinal;
  bool indexed = false;
  std::int64_t first = 0;  // For a part: it is added to every position.
  float threshold = 0;
};

// For a part: copies `rows` rows of `columns` elements, which lie so many elements apart.
struct Copy {
  DType dtype;
  std::int64_t rows, columns, from_stride, to_stride;
};

// Input j is [outer, lengths[j]], and the output is [outer, sum of lengths].
struct Concat {
  DType dtype;
  std::int64_t outer;
  std::vector<std::int64_t> lengths;
};

// [outer, length, inner] -> [outer, inner], by the rules of core/reduce_op.hpp. A length of zero
// gives the identity. Products come only in i32, i64, f32 and f64. A sum of bool or u8 is i64.
struct Reduction {
  DType result_dtype() const {
    return reduce_op == ReduceOp::sum && size_of(dtype) == 1 ? DType::i64 : dtype;
  }

  DType dtype;
  ReduceOp reduce_op;
  AxisSplit extents;
};

// The inclusive running sum along the middle axis of [outer, length, inner], from the end if
// `reverse`. The dtype is i32, i64, f32 or f64.
struct Cumsum {
  DType dtype;
  AxisSplit extents;
  bool reverse;
};

// [outer, length, inner] -> i64 [outer, k, inner], where k <= length: the positions of the k
// largest (or smallest) elements, best first. NaN is best of all, and of equals the earlier is
// better.
struct TopIndices {
  DType dtype;
  AxisSplit extents;
  std::int64_t k;
  bool largest;
};

// [outer, length, inner] -> i64 of that shape: the positions of each line's elements in sorted
// order. Equal elements keep their order, and NaN is the largest.
struct Argsort {
  DType dtype;
  AxisSplit extents;
  bool descending;
};

// (a, b) -> s, all [outer, length, inner]. Along the middle axis, s[0] = initial and
// s[j + 1] = a[j] s[j] + b[j]. If `reverse`, j counts from the end. The dtype is i32, i64, f32 or
// f64, and the running state has 64 bits.
struct LinearScan {
  DType dtype;
  AxisSplit extents;
  bool reverse;
  int initial;
};

// [batch, m, k] x [batch, k, n] -> [batch, m, n]. A transposed operand is stored as [batch, k, m]
// or [batch, n, k]. The dtype is i32, i64, f32, f64 or bf16.
struct Matmul {
  DType result_dtype() const { return gives_f32 ? DType::f32 : dtype; }

  DType dtype;
  std::int64_t batch, m, k, n;
  bool transpose_a, transpose_b;
  bool accumulate = false;  // If set, the result is added to what the output holds.
  bool gives_f32 = false;   // Only for bf16, where `accumulate` needs it.
  // For a part, with a batch of one: the elements from one stored row to the next, in each of the
  // three buffers. Zero stands for dense.
  std::array<std::int64_t, 3> row_strides{};
  // A third input, [n], is added to each row before it is rounded. Only GPUs are given this, in
  // bf16 and with a batch of one.
  bool has_bias = false;
};

// What Take and ScatterAdd share. The table is [outer, length, inner] and the picked values are
// [outer, count, inner]. The indices, of u8, i32 or i64, are [count], or if `along` the same shape
// as the values. Every index must be in [0, length), even where the values are empty.
struct Indexing {
  DType dtype;
  DType index_dtype;
  AxisSplit table;
  std::int64_t count;
  bool along;
  std::string subject;  // For bad_index: the op, its line, and where the indices come from.

  std::int64_t index_count() const { return along ? table.outer * count * table.inner : count; }
  // The error for an index out of range. A device reports the first such index.
  IndexError bad_index(std::int64_t index) const {
    return IndexError(subject + " " + std::to_string(index) + ", which is outside [0, " +
                      std::to_string(table.length) + ")");
  }
};
struct Take : Indexing {};  // (table, indices) -> values
// (values, indices) -> a table of zeros plus values. The dtype is not bool.
struct ScatterAdd : Indexing {
  bool accumulate = false;  // If set, they are added to what the table holds.
  // For a part, where `outer` is 1: its output is only these rows of the table.
  std::optional<Share> rows{};
};

// x - log(sum(exp(x))) along the middle axis, without overflow. f32 or f64.
struct LogSoftmax {
  DType dtype;
  AxisSplit extents;
};

// One step of an LSTM, without its matmuls, in f32 or f64. h and c are [batch, width]. The gates i,
// f, g and o are [batch, 4, width], and so is z, which holds them before their activations. Where
// no gradient reaches h or c, none leaves, even if the gates are NaN: such a step is padding.
struct LstmCell {
  enum class Pass : std::uint8_t {
    forward,   // (z from x, z from h before, c before) -> (gates, c, h)
    gradient,  // (dh, dh from later, dc from later, gates, c, c before) -> (dz, dc before)
  };
  Pass pass;
  DType dtype;
  std::int64_t batch, width;
  // The first step does not read its inputs from the step before, nor the last those from later.
  bool first, last;
};

// How a window slides along the height or the width of an image. Tap j of output position p reads
// input position p * stride - padding + j * dilation. `in`, `out` and `taps` are at least 1, and
// the last few input positions may be read by no window. In pooling, the last window may also reach
// past the padding.
struct WindowDim {
  std::int64_t in, out, taps, stride, padding, dilation;
};

// Images are channels-last: x is [batch, height.in, width.in, channels], and y is
// [batch, height.out, width.out, filters]. The weights w are as the user keeps them,
// [filters, channels / groups, height.taps, width.taps]. Only `batch` may be zero. f32, f64 or
// bf16. A window of zeros gives exactly zero, and an infinity or a NaN reaches only the sums that
// have it as a factor. Padding is no factor.
struct Convolution {
  enum class Pass : std::uint8_t {
    forward,          // (x, w) -> y
    image_gradient,   // (dy, w) -> dx
    weight_gradient,  // (x, dy) -> dw
  };
  DType result_dtype() const { return pass == Pass::weight_gradient ? widened(dtype) : dtype; }

  Pass pass;
  DType dtype;
  std::int64_t batch, channels, filters, groups;
  WindowDim height, width;
};

// Images are channels-last, with a dilation of 1, and every window holds at least one real element.
// For the maximum, padding is never chosen, and a tie goes to the first in row-major order, NaN
// being the largest. For the average, padding counts as zeros. Only `batch` may be zero. f32 or
// f64.
struct Pooling {
  enum class Pass : std::uint8_t {
    max,               // (x) -> y
    max_gradient,      // (x, dy) -> dx
    average,           // (x) -> y
    average_gradient,  // (dy) -> dx, or (x, dy) -> dx if rectified
  };
  Pass pass;
  DType dtype;
  std::int64_t batch, channels;
  WindowDim height, width;
  bool fused_relu = false;  // If set, it pools relu(x), and dx is zero unless x > 0.
};

// softmax(scale q k^T) v for each head, in f32 or bf16, without holding all the scores. q is
// [batch, queries, heads, depth], k is [batch, keys, groups, depth], v is [batch, keys, groups,
// value_depth], and y is [batch, queries, heads, value_depth]. Neighbouring heads share a group. A
// query that may see no key gives zeros. Only the first three extents may be zero.
//
// The inputs below are followed by the mask, if there is one. That is bool [batch, heads, queries,
// keys], where the first three may be 1. With dropout and no `draw`, the last input is a bool of
// that whole shape too, and says which weights are kept.
//
// A GPU takes only bf16, with depths that `suits_gpus`, and also rounds the weights and their
// gradients to bf16, since they are operands of its tensor cores.
struct Attention {
  enum class Pass : std::uint8_t {
    forward,   // (q, k, v) -> y
    gradient,  // (q, k, v, dy) -> (dq, dk, dv)
  };
  struct Mask {
    bool by_batch, by_head, by_query;  // Whether it has that axis in full.
  };
  // A weight is kept if its uniform number is at least `dropout`. The position of that number is
  //   MicroBatch::first_in_team * per_row + first + b * per_batch + (h * queries + i) * keys + j.
  struct Draw {
    std::uint32_t ordinal;
    std::int64_t per_row, per_batch;
    std::int64_t first = 0;  // For a part.
  };
  static bool suits_gpus(std::int64_t depth, std::int64_t value_depth) {
    return depth % 8 == 0 && value_depth % 8 == 0 && std::max(depth, value_depth) <= 128;
  }
  int first_option() const { return pass == Pass::forward ? 3 : 4; }  // Among the buffers.
  int inputs() const { return first_option() + (mask ? 1 : 0) + (dropout > 0 && !draw ? 1 : 0); }
  // The factor of the weights that are kept.
  float kept_scale() const { return static_cast<float>(dropout < 1 ? 1 / (1 - dropout) : 0); }

  Pass pass;
  DType dtype;
  std::int64_t batch, queries, keys, heads, groups, depth, value_depth;
  float scale;
  bool causal = false;  // Query i sees the keys up to i + keys - queries.
  std::optional<Mask> mask{};
  double dropout = 0;
  std::optional<Draw> draw{};
  // If not zero, the elements from one position to the next in q, k, v and their gradients, which
  // are then parts of wider rows. Only GPUs are given this.
  std::int64_t pitch = 0;
  // Likewise for GPUs. The forward pass has a second output, f32 [batch, heads, queries, 2], and
  // the gradient takes y and that as its last inputs.
  bool saves = false;
};

}  // namespace tutti::detail::work

namespace tutti::detail {

using Work =
    std::variant<work::Elementwise, work::Iota, work::Uniform, work::Concat, work::Reduction,
                 work::Cumsum, work::TopIndices, work::Argsort, work::LinearScan, work::Matmul,
                 work::Take, work::ScatterAdd, work::LogSoftmax, work::LstmCell, work::Convolution,
                 work::Pooling, work::Attention, work::LinearAlgebra, work::Copy>;

// An op that is a sequence of launches over parts of its buffers, such as a loop over time. The
// worker expands it, so no device has to know of it.
struct WorkList {
  static WorkList of(Work work, int buffers);  // One launch on all the buffers.

  struct Part {
    int buffer;          // An index into the op's inputs, then its outputs.
    std::size_t offset;  // In bytes.
  };
  struct Call {
    int work;  // An index into `works`.
    std::vector<Part> buffers;
  };
  std::vector<Work> works;
  std::vector<Call> calls;
};

inline WorkList WorkList::of(Work work, int buffers) {
  WorkList list{{std::move(work)}, {{0, {}}}};
  for (int i = 0; i < buffers; ++i) list.calls[0].buffers.push_back({i, 0});
  return list;
}

}  // namespace tutti::detail
