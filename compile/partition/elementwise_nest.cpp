// The LoopNest of an elementwise program. Its axes are merged wherever every load allows, and the
// first two that remain are the loops. A part's loads just start at other offsets.
#include <algorithm>
#include <memory>

#include "compile/partition/loop_nest.hpp"

namespace tutti::detail {
namespace {

using std::int64_t;
using work::Elementwise;

struct Merged {
  Elementwise program;  // It has at least two axes.
  int summed_axes = 0;  // How many of the first are summed over.
};

template <class Program, class Body>
void for_each_load(Program& program, const Body& body) {
  for (auto& value : program.values) {
    if (auto* load = std::get_if<Elementwise::Load>(&value.source)) body(*load, value.dtype);
  }
}

Merged with_merged_axes(const Elementwise& original) {
  Merged merged{original};
  Shape& shape = merged.program.shape;
  const auto erase_axis = [&](int axis) {
    shape.erase(shape.begin() + axis);
    for_each_load(merged.program,
                  [&](auto& load, DType) { load.strides.erase(load.strides.begin() + axis); });
  };
  int64_t behind = 1;  // The elements of the axes after this one.
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    const int64_t extent = shape[axis];
    // The first summed axis, counted from the back, may not join the axes that stay.
    const bool is_summed = original.sum_width && behind >= *original.sum_width;
    bool joins = axis + 1 < std::ssize(shape) && (!is_summed || merged.summed_axes > 0);
    for_each_load(merged.program, [&](const auto& load, DType) {
      joins = joins && load.strides[axis] == load.strides[axis + 1] * shape[axis + 1];
    });
    behind *= extent;
    if (joins) shape[axis + 1] *= extent;
    if (joins || extent == 1) {
      erase_axis(axis);
    } else if (is_summed) {
      ++merged.summed_axes;
    }
  }
  for (; shape.size() < 2; shape.push_back(1))
    for_each_load(merged.program, [](auto& load, DType) { load.strides.push_back(0); });
  return merged;
}

Elementwise part_of(const Merged& merged, const LoopRanges& ranges) {
  Elementwise part = merged.program;
  for (const int axis : {0, 1}) {
    part.shape[axis] = ranges[axis].count;
    for_each_load(
        part, [&](auto& load, DType) { load.offset += ranges[axis].first * load.strides[axis]; });
  }
  if (part.sum_width)
    part.sum_width = element_count(std::span(part.shape).subspan(merged.summed_axes));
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
    nest.operands.resize(work.inputs + work.outputs.size(), {DType::f32, {LoopNest::none, 0}});
    if (work.sum_width)
      nest.operands.back() = {DType::f32, {LoopNest::none, *work.sum_width}, {}, true};
    return nest;
  }
  const auto merged = std::make_shared<const Merged>(with_merged_axes(work));
  const Shape& shape = merged->program.shape;
  const int64_t rest = element_count(std::span(shape).subspan(2));
  const auto grain = [](int64_t elements) { return std::max<int64_t>(16 / elements, 1); };
  LoopNest nest{
      .loops = {{{shape[0], grain(shape[1] * rest)}, {shape[1], grain(rest)}}},
      .operands = std::vector<LoopNest::Operand>(work.inputs, {DType::u8, {LoopNest::none, 0}}),
      .part = [merged](const LoopRanges& ranges) { return part_of(*merged, ranges); },
      .reads =
          [merged](int input, const LoopRanges& ranges) {
            return bytes_read(merged->program, input, ranges);
          }};

  for_each_load(merged->program, [&](const auto& load, DType dtype) {
    if (load.strides[0] != 0) nest.operands[load.input] = {dtype, {0}, {1, rest}};
  });
  nest.step_cost = 0.02 * static_cast<double>(work.values.size()) * static_cast<double>(rest);
  for (std::size_t i = 0; i < work.stored_outputs(); ++i)
    nest.operands.push_back({work.values[work.outputs[i]].dtype, {0}, {1, rest}, true});
  if (work.sum_width) {
    const int summed = merged->summed_axes;
    nest.operands.push_back(
        {DType::f32,
         {summed > 0 ? LoopNest::none : 0},
         summed > 1 ? LoopNest::Side{LoopNest::none, *work.sum_width} : LoopNest::Side{1, rest},
         true});
  }
  return nest;
}

}  // namespace tutti::detail
