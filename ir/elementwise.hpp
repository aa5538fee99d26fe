// work::Elementwise, the program of a fused loop, and the analyses of it that the devices and the
// partitioner share.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "core/reduce_op.hpp"
#include "core/shape.hpp"
#include "ir/fn.hpp"

namespace tutti::detail::work {

// A small program in SSA form, run for every element of `shape`. Each value is a load, a constant,
// a random number or a function of earlier values. The strides of the loads do all broadcasting,
// transposing and slicing. A bf16 or f16 value is only loaded, stored, and cast to or from f32.
struct Elementwise {
  static constexpr std::size_t most_values = 96;
  static constexpr std::size_t most_buffers = 32;  // Inputs and outputs together.

  // What the program does along the middle axis of `lines`.
  enum class Form : std::uint8_t {
    plain,  // Nothing.
    sums,   // The reduced outputs are [outer, inner], and sum their f32 values along it.
    // It is the last axis of `shape`, and its lines are called rows. A value may be a Reduce. The
    // reduced outputs are [outer], and their values are the same all along a row.
    rows,
  };

  struct Load {
    int input;
    std::int64_t offset;  // In elements, as are the strides, which may be zero or negative.
    Shape strides;        // One for each axis of `shape`.
  };
  struct Apply {
    Fn fn;
    std::array<int, 3> arguments;  // The indices of earlier values.
  };
  // The sum, maximum or minimum of an earlier f32 value over the element's row.
  struct Reduce {
    ReduceOp op;
    int argument;
  };
  // An f32 of random op `ordinal`, at MicroBatch::first_in_team * per_row plus the element's index.
  // Only GPUs are given these.
  struct Draw {
    std::uint32_t ordinal;
    std::int64_t per_row;
  };
  struct Value {
    std::span<const int> arguments() const {
      if (const auto* reduce = std::get_if<Reduce>(&source)) return {&reduce->argument, 1};
      const auto* apply = std::get_if<Apply>(&source);
      if (apply == nullptr) return {};
      return std::span(apply->arguments).first(info(apply->fn).arity);
    }

    DType dtype;
    std::variant<Load, Number, Apply, Reduce, Draw> source;
  };

  std::size_t full_outputs() const { return outputs.size() - reduced_outputs; }
  std::size_t first_sum() const {
    return form == Form::rows ? outputs.size() - column_sums : full_outputs();
  }
  DType output_dtype(std::size_t output) const {
    return f64_sums && output >= full_outputs() ? DType::f64 : values[outputs[output]].dtype;
  }

  Shape shape;
  int inputs;
  std::vector<Value> values;
  // The index of the value that each output gets. It may be any value, and one may be named twice.
  // Except in a program of rows, the first output may have the address of an input of its own dtype
  // that is loaded only with dense strides, if no later value and no other output needs those
  // loads.
  std::vector<int> outputs;
  Form form = Form::plain;
  AxisSplit lines{};  // `shape`, with its axes in three runs. A plain program has no use for it.
  std::size_t reduced_outputs = 0;  // The last so many. The others have an entry for each element.
  // The sums are stored as f64. Runs of up to 64 terms are still added in f32, which is exact for
  // like-sized values with the few bits of a bf16, or of its square.
  bool f64_sums = false;
  // In a program of rows, the last so many reduced outputs are [length] instead, and sum their
  // values over all the rows, as for the gradient of a norm's weight. Only GPUs are given these.
  std::size_t column_sums = 0;
};

// Calls `body(load, dtype)` for each load of the program.
template <class Program, class Body>
void for_each_load(Program& program, const Body& body) {
  for (auto& value : program.values) {
    if (auto* load = std::get_if<Elementwise::Load>(&value.source)) body(*load, value.dtype);
  }
}

// Adds an axis of one element.
inline void insert_axis(Elementwise& program, std::size_t at) {
  program.shape.insert(program.shape.begin() + at, 1);
  for_each_load(program,
                [&](auto& load, DType) { load.strides.insert(load.strides.begin() + at, 0); });
}

// The same program over as few axes as its loads and its lines allow. It must have elements.
struct Coalesced {
  explicit Coalesced(Elementwise original) : program(std::move(original)) {
    Shape& shape = program.shape;
    const auto [outer, length, inner] = program.lines;
    const bool is_plain = program.form == Elementwise::Form::plain;
    std::int64_t behind = 1;  // The elements of the axes after this one.
    for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      const std::int64_t extent = shape[axis];
      int& run = is_plain || behind >= length * inner ? outer_axes
                 : behind >= inner                    ? reduced_axes
                                                      : inner_axes;
      bool joins = run > 0;
      for_each_load(program, [&](const auto& load, DType) {
        joins = joins && load.strides[axis] == load.strides[axis + 1] * shape[axis + 1];
      });
      behind *= extent;
      if (joins) shape[axis + 1] *= extent;
      if (!joins && extent != 1) {
        ++run;
        continue;
      }
      shape.erase(shape.begin() + axis);
      for_each_load(program,
                    [&](auto& load, DType) { load.strides.erase(load.strides.begin() + axis); });
    }
    if (program.form == Elementwise::Form::rows && reduced_axes == 0)
      insert_axis(program, outer_axes + reduced_axes++);
  }

  Elementwise program;
  // How many axes each run of `lines` has. In a plain program all are outer ones.
  int outer_axes = 0, reduced_axes = 0, inner_axes = 0;
};

// For each value of a program of rows: whether it is the same all along a row.
inline std::vector<bool> find_per_row(const Elementwise& program) {
  std::vector<bool> per_row;
  for (const Elementwise::Value& value : program.values) {
    const auto* load = std::get_if<Elementwise::Load>(&value.source);
    const bool follows = !std::holds_alternative<Elementwise::Draw>(value.source) &&
                         std::ranges::all_of(value.arguments(), [&](int v) { return per_row[v]; });
    per_row.push_back(load != nullptr
                          ? load->strides.back() == 0
                          : std::holds_alternative<Elementwise::Reduce>(value.source) || follows);
  }
  return per_row;
}

// The values that are a Reduce, in rounds. Those of a round need only those of earlier rounds, so
// one pass along the row serves them all.
inline std::vector<std::vector<int>> find_reduction_rounds(const Elementwise& program) {
  std::vector<std::vector<int>> rounds;
  std::vector<std::size_t> after;  // By value: how many rounds it waits for.
  for (const Elementwise::Value& value : program.values) {
    std::size_t round = 0;
    for (const int argument : value.arguments()) round = std::max(round, after[argument]);
    if (std::holds_alternative<Elementwise::Reduce>(value.source)) {
      rounds.resize(std::max(rounds.size(), round + 1));
      rounds[round++].push_back(static_cast<int>(after.size()));
    }
    after.push_back(round);
  }
  return rounds;
}

// For each value: whether it is one of `targets`, or is needed for one. The walk goes no further
// back than a value that `is_known`.
inline std::vector<bool> find_needed(const Elementwise& program, std::span<const int> targets,
                                     const auto& is_known) {
  std::vector<bool> needed(program.values.size());
  for (const int v : targets) needed[v] = true;
  for (auto v = static_cast<int>(needed.size()) - 1; v >= 0; --v) {
    if (!needed[v] || is_known(v)) continue;
    for (const int argument : program.values[v].arguments()) needed[argument] = true;
  }
  return needed;
}

}  // namespace tutti::detail::work
