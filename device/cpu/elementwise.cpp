// Elementwise programs: what they use, and who runs them.
#include <algorithm>

#include "core/message.hpp"
#include "device/cpu/program.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

Program collapsed(Program program) {
  std::vector<Shape*> all_strides;
  for (auto& value : program.values) {
    if (auto* load = std::get_if<Program::Load>(&value.source))
      all_strides.push_back(&load->strides);
  }
  Shape& shape = program.shape;
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t extent = shape[axis];
    if (extent == 1) continue;
    const bool joins = kept > 0 && std::ranges::all_of(all_strides, [&](const Shape* strides) {
                         return (*strides)[kept - 1] == (*strides)[axis] * extent;
                       });
    if (!joins) shape[kept++] = 1;
    shape[kept - 1] *= extent;
    for (Shape* strides : all_strides) (*strides)[kept - 1] = (*strides)[axis];
  }
  const auto trim = [&](Shape& list, int64_t filler) {
    list.resize(kept);
    if (kept < 2) list.insert(list.begin(), 2 - kept, filler);
  };
  trim(shape, 1);
  for (Shape* strides : all_strides) trim(*strides, 0);
  return program;
}

}  // namespace

std::span<const int> arguments_of(const Program::Value& value) {
  const auto* step = std::get_if<Program::Apply>(&value.source);
  if (step == nullptr) return {};
  return std::span(step->arguments).first(info(step->fn).arity);
}

Uses uses_of(const Program& program) {
  Uses uses;
  const int count = static_cast<int>(program.values.size());
  for (int v = 0; v < count; ++v) {
    const auto* load = std::get_if<Program::Load>(&program.values[v].source);
    uses.scalar[v] = load != nullptr
                         ? std::ranges::all_of(load->strides, [](int64_t s) { return s == 0; })
                         : std::ranges::all_of(arguments_of(program.values[v]),
                                               [&](int a) { return uses.scalar.test(a); });
  }
  for (const int v : program.outputs) uses.live[v] = uses.in_tiles[v] = true;
  for (int v = count; v-- > 0;) {
    if (!uses.live[v]) continue;
    for (const int argument : arguments_of(program.values[v])) {
      uses.live[argument] = true;
      if (!uses.scalar[v]) uses.in_tiles[argument] = true;
      uses.last_reader[argument] = std::max(uses.last_reader[argument], v);
    }
  }
  return uses;
}

std::unique_ptr<Launch> prepare(const Program& work, Context& context) {
  ensure(work.values.size() <= Program::most_values &&
         work.outputs.size() <= Program::most_buffers);
  if (element_count(work.shape) == 0) {
    return launch_of([width = work.sum_width.value_or(0)](Buffers io) {
      std::fill_n(static_cast<float*>(io.back()), width, 0);
    });
  }
  const Program program = collapsed(work);
  if (auto launch = prepare_streamed(program, context)) return launch;
  return prepare_tiled(program, context);
}

std::unique_ptr<Launch> prepare(const work::LstmCell& work, Context& context) {
  if (work.batch * work.width == 0) return empty_launch();
  return launch_of([work, cell = context.kernels.lstm_cell](Buffers io) { cell(work, io); });
}

}  // namespace tutti::detail::cpu
