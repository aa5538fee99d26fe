#include "device/cpu/tiling.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t call_block = 512;     // Long enough to hide a call, and 4 KiB of f64.
constexpr int64_t scratch_tile = 1024;  // The elements of a tile that passes through scratch.
// A transposed source is read a cache line of f32 at a time.
constexpr int64_t transposed_rows = 16, transposed_columns = 256;
// A sum of n terms in f32 is off by up to n - 1 roundings. Partial sums keep n to this, whatever
// the length of the whole sum.
constexpr int64_t runs_per_partial_sum = 32;

// Whether `test(row stride, column stride)` holds for a load among the sources.
template <class Test>
bool any_load(const Program& program, const Uses& uses, const Test& test) {
  return std::ranges::any_of(uses.sources, [&](int v) {
    const auto* load = std::get_if<Program::Load>(&program.values[v].source);
    return load != nullptr && test(load->strides.end()[-2], load->strides.back());
  });
}

// Whether the program has one plane, or large ones, and its sources all walk forward along their
// rows, or stand still.
bool is_row_major(const Program& program, const Uses& uses) {
  const int64_t plane = program.shape.end()[-2] * program.shape.back();
  return (program.shape.size() == 2 || plane >= scratch_tile) &&
         !any_load(program, uses,
                   [](int64_t row, int64_t column) { return row < 0 || column < 0 || column > 1; });
}

// The rows per run with which a row-major program fills at least half of the accumulator, if any.
// Rows can be joined if each source is dense or, like a bias, the same in every row. Such a source
// is repeated in scratch only once, so a run may be long.
std::optional<int64_t> rows_to_fill(int64_t accumulator, const Program& program, const Uses& uses) {
  const int64_t width = program.shape.back();
  const int64_t sums = std::max<int64_t>(sum_width(program), 1);
  int64_t rows = 1;
  if (!any_load(program, uses, [&](int64_t row, int64_t column) {
        return row != 0 && (row != width || column != 1);
      })) {
    // A run holds whole rows and whole rows of the sum. A multiple of 512 elements also leaves no
    // tail at any vector width. If that is too long for L1, a long run makes the tail matter less.
    const int64_t period = std::lcm(width, sums);
    const int64_t exact = std::lcm(period, 512);
    rows = std::min<int64_t>(program.shape.end()[-2],
                             (exact <= 4096 ? exact : round_up(2048, period)) / width);
  }
  if (2 * rows * width < accumulator || rows * width % sums != 0) return std::nullopt;
  return rows;
}

}  // namespace

Program coalesce_axes(const Program& original) {
  Program program = work::Coalesced(original).program;
  Shape& shape = program.shape;
  // One long row of terms becomes a column, so that runs can be added to each other.
  if (shape.size() == 1 && sum_width(program) == 1) {
    shape.push_back(1);
    work::for_each_load(program,
                        [](auto& load, DType) { load.strides.push_back(load.strides[0]); });
    if (is_row_major(program, Uses(program))) return program;
    std::swap(shape[0], shape[1]);
  }
  while (shape.size() < 2) work::insert_axis(program, 0);
  return program;
}

Tiling::Tiling(const Program& program, const Uses& uses, const Kernels& kernels)
    : height(program.shape.end()[-2]), width(program.shape.back()) {
  const int64_t accumulator = accumulator_size(kernels.vector_bytes);
  const auto filling = kernels.has_vectors() && uses.fits_accumulator && is_row_major(program, uses)
                           ? rows_to_fill(accumulator, program, uses)
                           : std::nullopt;
  uses_accumulator = filling.has_value();
  rows_per_run = filling.value_or(std::clamp<int64_t>(call_block / width, 1, height));
  const bool sums = sum_width(program) > 0;
  partial_sums = uses_accumulator && sums;
  only_copies =
      !uses_accumulator && !sums && uses.sources == program.outputs && program.outputs.size() == 1;

  // A repeated row is copied only once, and so does not limit the tile.
  const bool copies_tiles = any_load(program, uses, [&](int64_t row, int64_t column) {
    return fetch({row, column}) == Fetch::copy && (row != 0 || column != 1);
  });
  const int64_t elements = copies_tiles || sums ? scratch_tile : largest_tile;
  columns = partial_sums ? width : std::min(width, elements);
  rows = rows_per_run *
         (partial_sums ? runs_per_partial_sum : std::max<int64_t>(elements / run_length(), 1));
  if (any_load(program, uses,
               [](auto row, auto column) { return row == 1 && std::abs(column) > 1; })) {
    rows = std::max<int64_t>(rows, round_up(transposed_rows, rows_per_run));
    columns = std::min(width, transposed_columns);
  }
  rows = std::min(rows, height);
  block = uses_accumulator ? accumulator : std::min(call_block, run_length());
}

Fetch Tiling::fetch(const Shape& strides) const {
  const int64_t row = strides.end()[-2];
  if (strides.back() == 0 && (rows_per_run == 1 || row == 0)) return Fetch::broadcast;
  return strides.back() == 1 && (rows_per_run == 1 || row == width) ? Fetch::direct : Fetch::copy;
}

}  // namespace tutti::detail::cpu
