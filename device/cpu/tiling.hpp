// Chooses the order in which the elementwise interpreter visits the elements of a program.
//
// The last two axes form a plane, which is cut into tiles. The interpreter takes a tile as a
// sequence of runs. A run is one row of the tile or, where rows are short, several adjacent rows
// joined end to end. The choice depends only on the program and the vector width, so the rounding
// of a sum is the same from launch to launch.
#pragma once

#include "device/cpu/bytecode_compiler.hpp"

namespace tutti::detail::cpu {

// The same program over as few axes as its strides allow, but at least two. It must have elements.
Program coalesce_axes(const Program& original);

// The size of each of a program's sums, or zero if it has none. They must be over its first axes.
inline std::int64_t sum_width(const Program& program) {
  return program.form == Program::Form::sums ? program.lines.inner : 0;
}

// How the interpreter gets the elements of a run from a source.
enum class Fetch : std::uint8_t {
  direct,     // They are consecutive already.
  broadcast,  // They are all one element.
  copy,       // They are copied to scratch, a tile at a time.
};

struct Tiling {
  static constexpr std::int64_t largest_tile = 1 << 19;  // Elements between interruption points.

  Tiling(const Program& program, const Uses& uses, const Kernels& kernels);

  Fetch fetch(const Shape& strides) const;
  std::int64_t run_length() const { return rows_per_run * columns; }

  std::int64_t height, width;  // Of a plane.
  std::int64_t rows, columns;  // Of a tile.
  std::int64_t rows_per_run;   // If it is over 1, `columns` is the whole width.
  std::int64_t block;          // The elements that each instruction takes.
  // The accumulator pays only for long tiles that are read in place. Where tiles are copied or runs
  // are short, calls that take exactly their elements are faster.
  bool uses_accumulator;
  // Whether the runs of a tile are summed in f32, before they are added to the totals in f64.
  // Otherwise each term of the program's sum is added in f64.
  bool partial_sums;
  bool only_copies;  // The program moves one source to one output, and needs no interpreter.
};

}  // namespace tutti::detail::cpu
