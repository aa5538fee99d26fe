// Runs the elementwise programs that reduce along lines, as simpler programs on one block of lines
// after another. A block is small, so what passes between those programs stays in the cache.
#include <algorithm>
#include <optional>

#include "core/interruption.hpp"
#include "core/ranges.hpp"
#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;
using Elementwise = work::Elementwise;

// Where the part of a buffer for one block is.
struct Place {
  static constexpr int in_staging = -1;

  int buffer;
  int64_t offset;   // In bytes, as are the strides.
  Shape strides{};  // One for each outer axis.
};

// A launch, and where it finds its buffers.
struct Stage {
  std::unique_ptr<Launch> launch;
  std::vector<Place> places;
};

// Finds the places of a program's loads and outputs. It has at least one outer axis.
class Places {
 public:
  explicit Places(const work::Coalesced& merged)
      : program_(merged.program),
        outer_(program_.shape.begin(), program_.shape.begin() + merged.outer_axes) {}

  Place of_load(const Elementwise::Load& load, DType dtype) const {
    const auto size = static_cast<int64_t>(size_of(dtype));
    Place place{load.input, load.offset * size};
    for (std::size_t axis = 0; axis < outer_.size(); ++axis)
      place.strides.push_back(load.strides[axis] * size);
    return place;
  }

  Place of_output(std::size_t o) const {
    const int64_t elements =
        program_.lines.inner * (o < program_.full_outputs() ? program_.lines.length : 1);
    Place place{program_.inputs + static_cast<int>(o), 0, dense_strides(outer_)};
    for (int64_t& stride : place.strides)
      stride *= elements * static_cast<int64_t>(size_of(program_.output_dtype(o)));
    return place;
  }

  const Shape& outer() const { return outer_; }

 private:
  const Elementwise& program_;
  Shape outer_;
};

// A block has `height` indices of the last outer axis, and one of each other. `make(height)` gives
// the stages of a block.
std::unique_ptr<Launch> in_blocks(const Shape& outer, int64_t height, Context& context,
                                  const auto& make) {
  std::vector<Stage> whole = make(height);
  std::vector<Stage> last =
      outer.back() % height == 0 ? std::vector<Stage>() : make(outer.back() % height);
  std::size_t most_places = 0;
  for (const Stage& stage : whole) most_places = std::max(most_places, stage.places.size());
  return launch_of([outer, height, whole = std::move(whole), last = std::move(last),
                    &staging = context.staging, buffers = std::vector<void*>(most_places),
                    index = Shape(outer.size())](Buffers io) mutable {
    std::ranges::fill(index, 0);
    while (index[0] < outer[0]) {
      interruption_point();
      for (const Stage& stage : index.back() + height <= outer.back() ? whole : last) {
        for (std::size_t i = 0; const auto& [buffer, offset, strides] : stage.places) {
          std::byte* at =
              (buffer == Place::in_staging ? staging.data() : static_cast<std::byte*>(io[buffer])) +
              offset;
          for (std::size_t axis = 0; axis < strides.size(); ++axis)
            at += index[axis] * strides[axis];
          buffers[i++] = at;
        }
        stage.launch->run(std::span(buffers).first(stage.places.size()));
      }
      index.back() += height;
      for (std::size_t axis = outer.size() - 1; axis > 0 && index[axis] >= outer[axis];
           ++index[--axis])
        index[axis] = 0;
    }
  });
}

// Cuts a program of rows into stages. For each round of reductions, one stage computes the values
// that are the same along a row, the next the arguments, and then come the reductions. Two more
// stages give the outputs. No value is computed twice: what a later stage needs is kept in staging.
class RowStages {
 public:
  RowStages(const work::Coalesced& merged, int64_t height, Context& context)
      : program_(merged.program),
        places_(merged),
        height_(height),
        context_(context),
        per_row_(work::find_per_row(program_)),
        kept_(program_.values.size()),
        computed_(program_.values.size()) {}

  std::vector<Stage> build() && {
    for (const std::vector<int>& round : work::find_reduction_rounds(program_)) {
      add_round(map_to_vector(round, [&](int v) { return program_.values[v].arguments()[0]; }));
      for (const int v : round) add_reduction(v);
    }
    add_round(program_.outputs);
    // What is left is a load, a constant, a reduction, or a value that two outputs name.
    for (const bool per_row : {false, true}) {
      std::vector<Result> results;
      for (std::size_t o = 0; o < program_.outputs.size(); ++o) {
        const int v = program_.outputs[o];
        const bool is_written =
            kept_[v] && kept_[v]->buffer == program_.inputs + static_cast<int>(o);
        if (!is_written && per_row == (o >= program_.full_outputs()))
          results.push_back({v, places_.of_output(o)});
      }
      add_stage(results, per_row);
    }
    context_.staging.reserve(staged_bytes_);
    return std::move(stages_);
  }

 private:
  struct Result {
    int value;
    Place place;
  };

  bool is_step(int v) const {
    return std::holds_alternative<Elementwise::Apply>(program_.values[v].source);
  }
  std::vector<bool> needed_for(std::span<const int> targets) const {
    return work::find_needed(program_, targets, [&](int v) { return kept_[v].has_value(); });
  }

  Place new_place(DType dtype, bool per_row) {
    const std::size_t bytes = height_ * (per_row ? 1 : program_.lines.length) * size_of(dtype);
    return {Place::in_staging,
            std::exchange(staged_bytes_, staged_bytes_ + round_up(bytes, alignment))};
  }
  // A value that is an output is kept there.
  Place place_for(int v) {
    for (std::size_t o = 0; o < program_.outputs.size(); ++o) {
      if (program_.outputs[o] == v && per_row_[v] == (o >= program_.full_outputs()))
        return places_.of_output(o);
    }
    return new_place(program_.values[v].dtype, per_row_[v]);
  }

  // Computes the steps that `targets` need, and keeps those that something else reads.
  void add_round(std::span<const int> targets) {
    for (const bool per_row : {true, false}) {
      const std::vector<bool> needed = needed_for(targets);
      const auto is_here = [&](int v) {
        return needed[v] && !kept_[v] && is_step(v) && per_row_[v] == per_row;
      };
      std::vector<bool> is_wanted(needed.size());
      for (const int v : program_.outputs) is_wanted[v] = true;
      for (int v = 0; v < std::ssize(needed); ++v) {
        if (is_here(v) || computed_[v]) continue;
        for (const int argument : program_.values[v].arguments()) is_wanted[argument] = true;
      }
      std::vector<Result> results;
      for (int v = 0; v < std::ssize(needed); ++v) {
        if (is_here(v)) computed_[v] = true;
        if (is_here(v) && is_wanted[v]) results.push_back({v, place_for(v)});
      }
      add_stage(results, per_row);
      for (const auto& [v, place] : results) kept_[v] = place;
    }
  }

  void add_stage(const std::vector<Result>& results, bool per_row) {
    if (results.empty()) return;
    const std::vector<bool> needed =
        needed_for(map_to_vector(results, [](const Result& r) { return r.value; }));
    const int64_t length = program_.lines.length;
    Elementwise part{{height_, per_row ? 1 : length}, 0, {}, {}};
    Stage stage;
    std::vector<int> renamed(needed.size());
    for (int v = 0; v < std::ssize(needed); ++v) {
      if (!needed[v]) continue;
      renamed[v] = static_cast<int>(part.values.size());
      auto& [dtype, source] = part.values.emplace_back(program_.values[v]);
      if (kept_[v]) {
        stage.places.push_back(*kept_[v]);
        source = Elementwise::Load{part.inputs++, 0, per_row_[v] ? Shape{1, 0} : Shape{length, 1}};
      } else if (auto* load = std::get_if<Elementwise::Load>(&source)) {
        stage.places.push_back(places_.of_load(*load, dtype));
        *load = {part.inputs++, 0, {load->strides.end()[-2], load->strides.back()}};
      } else if (auto* step = std::get_if<Elementwise::Apply>(&source)) {
        for (int i = 0; i < info(step->fn).arity; ++i)
          step->arguments[i] = renamed[step->arguments[i]];
      }
    }
    for (const auto& [v, place] : results) {
      part.outputs.push_back(renamed[v]);
      stage.places.push_back(place);
    }
    stage.launch = prepare(part, context_);
    stages_.push_back(std::move(stage));
  }

  // Where the value lies as dense rows. It is copied if need be.
  Place dense_rows(int v) {
    if (kept_[v] && !per_row_[v]) return *kept_[v];
    const auto* load = std::get_if<Elementwise::Load>(&program_.values[v].source);
    if (load != nullptr && load->strides.back() == 1 &&
        load->strides.end()[-2] == program_.lines.length)
      return places_.of_load(*load, DType::f32);
    Place place = new_place(DType::f32, false);
    add_stage({{v, place}}, false);
    return place;
  }

  void add_reduction(int v) {
    const auto& [op, argument] = std::get<Elementwise::Reduce>(program_.values[v].source);
    const Place from = dense_rows(argument);
    kept_[v] = place_for(v);
    computed_[v] = true;
    stages_.push_back(
        {prepare(work::Reduction{DType::f32, op, {height_, program_.lines.length, 1}}, context_),
         {from, *kept_[v]}});
  }

  const Elementwise& program_;
  Places places_;
  int64_t height_;
  Context& context_;
  std::vector<bool> per_row_;
  std::vector<std::optional<Place>> kept_;  // By value.
  std::vector<bool> computed_;
  std::vector<Stage> stages_;
  int64_t staged_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Launch> prepare_rows(const Elementwise& work, Context& context) {
  constexpr int64_t block_elements = 8192;
  work::Coalesced merged(work);
  if (merged.outer_axes == 0) work::insert_axis(merged.program, merged.outer_axes++);
  const Shape outer = Places(merged).outer();
  return in_blocks(outer, std::clamp<int64_t>(block_elements / work.lines.length, 1, outer.back()),
                   context,
                   [&](int64_t height) { return RowStages(merged, height, context).build(); });
}

std::unique_ptr<Launch> prepare_slabs(const Elementwise& work, Context& context) {
  const work::Coalesced merged(work);
  const Places places(merged);
  return in_blocks(places.outer(), 1, context, [&](int64_t /*height*/) {
    const auto drop_outer = [&](Shape& list) {
      list.erase(list.begin(), list.begin() + merged.outer_axes);
    };
    std::vector<Stage> stages(1);
    Elementwise slab = merged.program;
    drop_outer(slab.shape);
    slab.lines.outer = 1;
    slab.inputs = 0;
    work::for_each_load(slab, [&](auto& load, DType dtype) {
      stages[0].places.push_back(places.of_load(load, dtype));
      drop_outer(load.strides);
      load.input = slab.inputs++;
      load.offset = 0;
    });
    for (std::size_t o = 0; o < slab.outputs.size(); ++o)
      stages[0].places.push_back(places.of_output(o));
    stages[0].launch = prepare(slab, context);
    return stages;
  });
}

}  // namespace tutti::detail::cpu
