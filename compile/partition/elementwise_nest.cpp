// The LoopNest of an elementwise program. Its axes are merged wherever every load allows, and the
// first two that remain are the loops. A part's loads just start at other offsets.
#include <algorithm>
#include <memory>

#include "compile/partition/loop_nest.hpp"

namespace tutti::detail {
namespace {

using std::int64_t;
using work::Elementwise;
using work::for_each_load;

using Form = Elementwise::Form;

// The program with at least two axes.
work::Coalesced with_two_axes(const Elementwise& original) {
  work::Coalesced merged(original);
  while (merged.program.shape.size() < 2) {
    if (original.form == Form::rows) {
      work::insert_axis(merged.program, merged.outer_axes++);
    } else {
      work::insert_axis(merged.program, merged.program.shape.size());
      ++merged.inner_axes;
    }
  }
  return merged;
}

Elementwise part_of(const work::Coalesced& merged, const LoopRanges& ranges) {
  Elementwise part = merged.program;
  for (const int axis : {0, 1}) {
    part.shape[axis] = ranges[axis].count;
    for_each_load(
        part, [&](auto& load, DType) { load.offset += ranges[axis].first * load.strides[axis]; });
  }
  const std::span<const int64_t> axes = part.shape;
  part.lines = {element_count(axes.first(merged.outer_axes)),
                element_count(axes.subspan(merged.outer_axes, merged.reduced_axes)),
                element_count(axes.last(merged.inner_axes))};
  return part;
}

ByteRange bytes_read(const Elementwise& program, int input, const LoopRanges& ranges) {
  ByteRange hull{SIZE_MAX, 0};
  for_each_load(program, [&](const auto& load, DType dtype) {
    if (load.input != input) return;
    int64_t lowest = load.offset;
    int64_t highest = load.offset;
    for (std::size_t axis = 0; axis < program.shape.size(); ++axis) {
      const Share range = axis < 2 ? ranges[axis] : Share{0, program.shape[axis]};
      const int64_t first = range.first * load.strides[axis];
      const int64_t last = first + (range.count - 1) * load.strides[axis];
      lowest += std::min(first, last);
      highest += std::max(first, last);
    }
    hull = {std::min(hull.begin, lowest * size_of(dtype)),
            std::max(hull.end, (highest + 1) * size_of(dtype))};
  });
  return hull.empty() ? ByteRange() : hull;
}

}  // namespace

LoopNest elementwise_nest(const Elementwise& work) {
  if (element_count(work.shape) == 0) {
    LoopNest nest{.part = [&work](const LoopRanges&) { return work; }};
    nest.operands.resize(work.inputs + work.full_outputs(), {DType::f32, {LoopNest::none, 0}});
    for (std::size_t i = work.full_outputs(); i < work.outputs.size(); ++i) {
      nest.operands.push_back(
          {work.output_dtype(i), {LoopNest::none, work.lines.outer * work.lines.inner}, {}, true});
    }
    return nest;
  }
  const auto merged = std::make_shared<const work::Coalesced>(with_two_axes(work));
  const Shape& shape = merged->program.shape;
  const int64_t rest = element_count(std::span(shape).subspan(2));
  const auto is_reduced = [&](int axis) {
    return axis >= merged->outer_axes && axis < merged->outer_axes + merged->reduced_axes;
  };
  const auto loop = [&](int axis, int64_t elements) {  // A row stays whole.
    return LoopNest::Loop{shape[axis], work.form == Form::rows && is_reduced(axis)
                                           ? shape[axis]
                                           : std::max<int64_t>(16 / elements, 1)};
  };
  LoopNest nest{
      .loops = {loop(0, shape[1] * rest), loop(1, rest)},
      .operands = std::vector<LoopNest::Operand>(work.inputs, {DType::u8, {LoopNest::none, 0}}),
      .reduced = work.form == Form::sums ? static_cast<int>(work.reduced_outputs) : 1,
      .part = [merged](const LoopRanges& ranges) { return part_of(*merged, ranges); },
      .reads =
          [merged](int input, const LoopRanges& ranges) {
            return bytes_read(merged->program, input, ranges);
          }};

  for_each_load(merged->program, [&](const auto& load, DType dtype) {
    if (load.strides[0] != 0) nest.operands[load.input] = {dtype, {0}, {1, rest}};
  });
  nest.step_cost = 0.02 * static_cast<double>(work.values.size()) * static_cast<double>(rest);
  int64_t kept = 1;  // What is left of `rest` in a reduced output.
  for (int axis = 2; axis < std::ssize(shape); ++axis) kept *= is_reduced(axis) ? 1 : shape[axis];
  for (std::size_t i = 0; i < work.outputs.size(); ++i) {
    const bool is_full = i < work.full_outputs();
    const auto side = [&](int axis) {
      return !is_full && is_reduced(axis) ? LoopNest::none : axis;
    };
    nest.operands.push_back(
        {work.output_dtype(i), {side(0)}, {side(1), is_full ? rest : kept}, true});
  }
  return nest;
}

}  // namespace tutti::detail
