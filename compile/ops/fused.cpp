// The rules of op::Fused, which the pass `fuse` makes.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

work::Elementwise::Load bound_load(const op::Fused::Load& load, const Shape& shape,
                                   const Extents& extents) {
  std::int64_t offset = 0;
  for (const auto& [begin, extent, stride] : load.offsets)
    offset += (extents[begin] + (extents[begin] < 0 ? extents[extent] : 0)) * extents[stride];
  return {load.input, offset,
          load.is_dense ? dense_strides(shape)
                        : map_to_vector(load.strides, [&](Dim stride) { return extents[stride]; })};
}

}  // namespace

void op::Fused::infer(Inference& node) const {
  for (auto left = std::ssize(outputs); const Output& output : outputs) {
    const DType dtype =
        f64_sums && left <= reduced_outputs ? DType::f64 : values[output.value].dtype;
    if (--left >= reduced_outputs && sharded) {
      node.result(dtype, output.dims, true);
    } else {
      node.result_with_layout(dtype, output.dims, {0, output.least_inner, output.most_inner});
    }
  }
  node.set_row_use(RowUse::keeps);  // Lowering is over, so nothing asks.
  node.set_level(level);
}

Work op::Fused::work(const Sizes& node) const {
  using work::Elementwise;
  Elementwise program{local_shape(dims, sharded, node.extents),
                      static_cast<int>(node.in.size()),
                      {},
                      map_to_vector(outputs, [](const Output& output) { return output.value; }),
                      form};
  if (form != Form::plain) program.lines = around(program.shape, first_reduced, last_reduced);
  program.reduced_outputs = reduced_outputs;
  program.f64_sums = f64_sums;
  program.column_sums = column_sums;
  for (const auto& [dtype, source] : values) {
    if (const auto* load = std::get_if<Load>(&source)) {
      program.values.push_back({dtype, bound_load(*load, program.shape, node.extents)});
    } else if (const auto* apply = std::get_if<Apply>(&source)) {
      program.values.push_back({dtype, Elementwise::Apply{apply->fn, apply->arguments}});
    } else if (const auto* reduce = std::get_if<Reduce>(&source)) {
      program.values.push_back({dtype, Elementwise::Reduce{reduce->op, reduce->argument}});
    } else if (const auto* draw = std::get_if<Draw>(&source)) {
      program.values.push_back(
          {dtype, Elementwise::Draw{draw->ordinal, node.extents[draw->per_row]}});
    } else {
      program.values.push_back({dtype, std::get<Number>(source)});
    }
  }
  return program;
}

}  // namespace tutti::detail
