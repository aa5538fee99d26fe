#include "compile/partition/loop_nest.hpp"

#include <algorithm>
#include <numeric>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

using std::int64_t;
using Side = LoopNest::Side;
using Ranges = const LoopRanges&;
constexpr int none = LoopNest::none;
constexpr int64_t vector_width = 16;  // In f32 also a cache line.

LoopNest::Operand read(DType dtype, Side rows, Side columns = {}) { return {dtype, rows, columns}; }
LoopNest::Operand written(DType dtype, Side rows, Side columns = {}) {
  return {dtype, rows, columns, true};
}

double multiply_add_cost(DType dtype) {
  return dtype == DType::bf16  ? 0.01
         : dtype == DType::f32 ? 0.02
         : dtype == DType::f64 ? 0.04
                               : 0.5;
}

// For a Work along the middle axis of [outer, length, inner]. Its loops are outer and inner.
template <class Kind>
LoopNest by_lines(const Kind& w, const std::vector<LoopNest::Operand>& operands,
                  double element_cost) {
  return {.loops = {{{w.extents.outer}, {w.extents.inner, vector_width}}},
          .operands = operands,
          .step_cost = element_cost * static_cast<double>(w.extents.length),
          .part = [&w](Ranges r) {
            Kind part = w;
            part.extents = {r[0].count, w.extents.length, r[1].count};
            return part;
          }};
}
LoopNest::Operand lines(DType dtype, int64_t length, bool is_output = false) {
  return {dtype, {0, length}, {1}, is_output};
}

LoopNest nest(const work::Cumsum& w) {
  return by_lines(w, {lines(w.dtype, w.extents.length), lines(w.dtype, w.extents.length, true)}, 1);
}

LoopNest nest(const work::LogSoftmax& w) {
  return by_lines(w, {lines(w.dtype, w.extents.length), lines(w.dtype, w.extents.length, true)},
                  0.4);
}

LoopNest nest(const work::LinearScan& w) {
  const LoopNest::Operand in = lines(w.dtype, w.extents.length);
  return by_lines(w, {in, in, lines(w.dtype, w.extents.length, true)}, 2);
}

LoopNest nest(const work::TopIndices& w) {
  return by_lines(w, {lines(w.dtype, w.extents.length), lines(DType::i64, w.k, true)}, 1);
}

LoopNest nest(const work::Argsort& w) {
  return by_lines(w, {lines(w.dtype, w.extents.length), lines(DType::i64, w.extents.length, true)},
                  30);
}

LoopNest nest(const work::Reduction& w) {
  if (w.extents.outer != 1)
    return by_lines(w, {lines(w.dtype, w.extents.length), lines(w.result_dtype(), 1, true)}, 0.05);
  return {.loops = {{{w.extents.length}, {w.extents.inner, vector_width}}},
          .operands = {read(w.dtype, {0}, {1}), written(w.result_dtype(), {}, {1})},
          .reduce_op = w.reduce_op,
          .step_cost = 0.05,
          .part = [&w](Ranges r) {
            return work::Reduction{w.dtype, w.reduce_op, {1, r[0].count, r[1].count}};
          }};
}

LoopNest nest(const work::Matmul& w) {
  const double cost = multiply_add_cost(w.dtype);
  if (w.batch != 1) {
    return {.loops = {{{w.batch}}},
            .operands = {read(w.dtype, {0, w.m * w.k}), read(w.dtype, {0, w.k * w.n}),
                         written(w.result_dtype(), {0, w.m * w.n})},
            .step_cost = cost * static_cast<double>(w.m * w.n) * static_cast<double>(w.k),
            .part = [&w](Ranges r) {
              work::Matmul part = w;
              part.batch = r[0].count;
              return part;
            }};
  }
  enum Loop : int { i, j, k };
  // Partial results could not be added to what the output holds, so then k stays whole.
  const int64_t k_grain = w.accumulate ? std::max<int64_t>(w.k, 1) : vector_width;
  return {.loops = {{{w.m, w.transpose_a ? 4 : 1}, {w.n, vector_width}, {w.k, k_grain}}},
          .operands = {w.transpose_a ? read(w.dtype, {k}, {i}) : read(w.dtype, {i}, {k}),
                       w.transpose_b ? LoopNest::Operand{w.dtype, {j}, {k}, false, 0.09}
                                     : read(w.dtype, {k}, {j}),
                       written(w.result_dtype(), {i}, {j})},
          .has_strides = true,
          .step_cost = cost,
          .vector_loop = j,
          .part = [&w](Ranges r) {
            work::Matmul part = w;
            std::tie(part.m, part.n, part.k) = std::tie(r[i].count, r[j].count, r[k].count);
            part.row_strides = {w.transpose_a ? w.m : w.k, w.transpose_b ? w.k : w.n, w.n};
            return part;
          }};
}

// Its loops are the images, the filters and the channels. With groups, they are the images and the
// groups.
LoopNest nest(const work::Convolution& w) {
  using enum work::Convolution::Pass;
  const bool grouped = w.groups > 1;
  const int64_t taps = w.height.taps * w.width.taps;
  const int64_t pixels = w.height.out * w.width.out;
  const int64_t depth = w.channels / w.groups;
  const int64_t breadth = w.filters / w.groups;
  // Kernels pack or transform all that they read, the weights above all.
  const LoopNest::Operand x{w.dtype,
                            {0, w.height.in * w.width.in},
                            grouped ? Side{1, depth} : Side{2},
                            w.pass == image_gradient,
                            0.1};
  const LoopNest::Operand y{
      w.dtype, {0, pixels}, {1, grouped ? breadth : 1}, w.pass == forward, 0.1};
  const LoopNest::Operand weights{w.result_dtype(),
                                  {1, grouped ? breadth : 1},
                                  grouped ? Side{none, depth * taps} : Side{2, taps},
                                  w.pass == weight_gradient,
                                  0.25};
  const bool by_winograd =
      w.dtype == DType::f32 && !grouped && taps >= 9 && w.height.stride * w.width.stride == 1;
  return {.loops = {{{w.batch},
                     grouped ? LoopNest::Loop{w.groups, std::max<int64_t>(vector_width / depth, 1)}
                             : LoopNest::Loop{w.filters, vector_width},
                     {grouped ? 1 : w.channels, vector_width}}},
          .operands = w.pass == forward          ? std::vector{x, weights, y}
                      : w.pass == image_gradient ? std::vector{y, weights, x}
                                                 : std::vector{x, y, weights},
          .step_cost = multiply_add_cost(w.dtype) * (by_winograd ? 0.35 : 1.2) *
                       static_cast<double>(pixels * taps * (grouped ? depth * breadth : 1)),
          .vector_loop = grouped                    ? none
                         : w.pass == image_gradient ? 2
                                                    : 1,
          .part = [&w, grouped, depth, breadth](Ranges r) {
            work::Convolution part = w;
            part.batch = r[0].count;
            part.groups = grouped ? r[1].count : 1;
            part.filters = r[1].count * (grouped ? breadth : 1);
            part.channels = grouped ? r[1].count * depth : r[2].count;
            return part;
          }};
}

// Its loops are the batch and the groups of heads.
LoopNest nest(const work::Attention& w) {
  const int64_t each = w.heads / w.groups;
  const auto heads = [&](int64_t length, int64_t width) {
    return read(w.dtype, {0, length}, {1, width});
  };
  const auto by_score = [&](work::Attention::Mask mask) {
    const int64_t plane = (mask.by_query ? w.queries : 1) * w.keys;
    return read(DType::boolean, {mask.by_batch ? 0 : none},
                mask.by_head ? Side{1, each * plane} : Side{none, plane});
  };
  const bool forward = w.pass == work::Attention::Pass::forward;
  const std::vector qkv{heads(w.queries, each * w.depth), heads(w.keys, w.depth),
                        heads(w.keys, w.value_depth)};
  std::vector operands = qkv;
  if (!forward) operands.push_back(heads(w.queries, each * w.value_depth));
  if (w.mask) operands.push_back(by_score(*w.mask));
  if (w.dropout > 0 && !w.draw) operands.push_back(by_score({true, true, true}));
  for (LoopNest::Operand output :
       forward ? std::vector{heads(w.queries, each * w.value_depth)} : qkv) {
    output.is_output = true;
    operands.push_back(output);
  }
  return {.loops = {{{w.batch}, {w.groups}}},
          .operands = std::move(operands),
          .step_cost = (forward ? 0.025 : 0.06) * static_cast<double>(each * w.queries) *
                       static_cast<double>(w.keys * (w.depth + w.value_depth + 16)),
          .part = [&w, each](Ranges r) {
            work::Attention part = w;
            std::tie(part.batch, part.groups) = std::tie(r[0].count, r[1].count);
            part.heads = each * part.groups;
            if (w.draw)
              part.draw->first +=
                  r[0].first * w.draw->per_batch + r[1].first * each * w.queries * w.keys;
            return part;
          }};
}

LoopNest nest(const work::Pooling& w) {
  using enum work::Pooling::Pass;
  const int64_t large = w.height.in * w.width.in;
  const int64_t small = w.height.out * w.width.out;
  const bool shrinks = w.pass == max || w.pass == average;
  std::vector<LoopNest::Operand> operands;
  if (w.pass != average_gradient || w.fused_relu) operands.push_back(lines(w.dtype, large));
  operands.push_back(lines(w.dtype, small, shrinks));
  if (!shrinks) operands.push_back(lines(w.dtype, large, true));
  return {.loops = {{{w.batch}, {w.channels, vector_width}}},
          .operands = std::move(operands),
          .step_cost = 0.1 * static_cast<double>(small * w.height.taps * w.width.taps),
          .part = [&w](Ranges r) {
            work::Pooling part = w;
            std::tie(part.batch, part.channels) = std::tie(r[0].count, r[1].count);
            return part;
          }};
}

// A Take or a ScatterAdd is split by its outer axis or, if it has none, by its indices. A
// ScatterAdd may also be split by the table's columns or rows, which needs no partial tables.
template <class Kind>
LoopNest indexing_nest(const Kind& w, bool scatters) {
  const auto [outer, length, inner] = w.table;
  const bool by_outer = outer != 1 || w.along;
  const Side columns = scatters && !by_outer ? Side{1} : Side{none, inner};
  LoopNest::Operand table{w.dtype, {by_outer ? 0 : none, length}, columns, scatters};
  if (!scatters) table.byte_cost = 0;  // Only what is picked is read.
  const LoopNest::Operand values{w.dtype, {0, by_outer ? w.count : 1}, columns, !scatters, 0.12};
  const Side indices = w.along    ? Side{0, w.count * inner}
                       : by_outer ? Side{none, w.count}
                                  : Side{0};
  return {
      .loops = {{{by_outer ? outer : w.count}, {columns.loop == none ? 1 : inner, vector_width}}},
      .operands = {scatters ? values : table, read(w.index_dtype, indices),
                   scatters ? table : values},
      .part = [&w, by_outer, columns](Ranges r) {
        Kind part = w;
        (by_outer ? part.table.outer : part.count) = r[0].count;
        if (columns.loop != none) part.table.inner = r[1].count;
        return part;
      }};
}

LoopNest nest(const work::Take& w) { return indexing_nest(w, false); }
LoopNest nest(const work::ScatterAdd& w) {
  LoopNest made = indexing_nest(w, true);
  // Neither a partial table nor a staged one would start as what the table holds.
  for (LoopNest::Loop& loop : made.loops)
    loop.grain = w.accumulate ? std::max<int64_t>(loop.extent, 1) : loop.grain;
  if (w.table.outer != 1 || w.along) return made;
  made.loops[2] = {w.table.length};
  made.operands.back().rows = {2};
  made.part = [whole = std::move(made.part)](Ranges r) {
    auto part = std::get<work::ScatterAdd>(whole(r));
    part.rows = r[2];
    return part;
  };
  return made;
}

// For a Work whose every buffer has some elements for each of `count` independent items.
template <class Kind>
LoopNest by_items(const Kind& w, int64_t Kind::* count, const Shape& inputs, const Shape& outputs,
                  double item_cost) {
  LoopNest made{.loops = {{{w.*count}}}, .step_cost = item_cost, .part = [&w, count](Ranges r) {
                  Kind part = w;
                  part.*count = r[0].count;
                  return part;
                }};
  for (const int64_t unit : inputs) made.operands.push_back(read(w.dtype, {0, unit}));
  for (const int64_t unit : outputs) made.operands.push_back(written(w.dtype, {0, unit}));
  return made;
}

LoopNest nest(const work::Concat& w) {
  return by_items(w, &work::Concat::outer, w.lengths,
                  {std::reduce(w.lengths.begin(), w.lengths.end())}, 0);
}

LoopNest nest(const work::LstmCell& w) {
  const int64_t h = w.width;
  const double cost = 2.0 * static_cast<double>(h);
  if (w.pass == work::LstmCell::Pass::forward)
    return by_items(w, &work::LstmCell::batch, {4 * h, 4 * h, h}, {4 * h, h, h}, cost);
  return by_items(w, &work::LstmCell::batch, {h, h, h, 4 * h, h, h}, {4 * h, h}, cost);
}

LoopNest nest(const work::LinearAlgebra& w) {
  using enum work::LinearAlgebra::Routine;
  const int64_t square = w.n * w.n;
  Shape inputs{square};
  Shape outputs{w.routine == logdet ? 1 : w.routine == solve ? w.n * w.columns : square};
  if (w.routine == solve) inputs.push_back(outputs[0]);
  if (w.routine == eigh) outputs.insert(outputs.begin(), w.n);
  return by_items(w, &work::LinearAlgebra::batch, inputs, outputs,
                  500 + 0.5 * static_cast<double>(square) * static_cast<double>(w.n));
}

LoopNest nest(const work::Copy& /*w*/) { broken_invariant(); }  // It is a part already.

LoopNest nest(const work::Iota& w) {
  return {.operands = {written(w.dtype, {none, w.count})}, .part = [&w](Ranges) { return w; }};
}

// It is split along the first axis that is longer than 1. Along the rows, the position of the
// micro-batch is a multiple of `inner`, so that must stay as it is.
LoopNest nest(const work::Uniform& w) {
  if (w.indexed) broken_invariant();  // Only experts have those, and they share no op.
  const AxisSplit all = w.extents;
  const auto axis = all.outer > 1 ? &AxisSplit::outer
                    : w.per_row   ? &AxisSplit::length
                                  : &AxisSplit::inner;
  const int64_t unit = all.outer * all.length * all.inner / std::max<int64_t>(all.*axis, 1);
  const int64_t positions = axis == &AxisSplit::outer ? w.team_rows * all.inner : unit;
  return {.loops = {{{all.*axis, unit == 1 ? vector_width : 1}}},
          .operands = {written(w.dtype, {0, unit})},
          .step_cost = 0.4 * static_cast<double>(unit),
          .part = [&w, axis, positions](Ranges r) {
            work::Uniform part = w;
            part.extents.*axis = r[0].count;
            part.first = r[0].first * positions;
            return part;
          }};
}

}  // namespace

LoopNest loop_nest_of(const Work& work) {
  return std::visit(
      [](const auto& kind) {
        if constexpr (std::is_same_v<decltype(kind), const work::Elementwise&>) {
          return elementwise_nest(kind);
        } else {
          return nest(kind);
        }
      },
      work);
}

}  // namespace tutti::detail
