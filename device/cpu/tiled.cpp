// Any elementwise program. The elements are walked in tiles that fit in L1, and each step of the
// program is one vector loop over a tile. A value is
//   - a scalar, the same for all elements: computed once, before the tiles;
//   - a source: read in place where it is dense, else gathered into scratch;
//   - or a step's result: written straight to its output, else to a reused register in scratch.
#include <algorithm>
#include <array>
#include <vector>

#include "core/interruption.hpp"
#include "device/cpu/program.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t block = 512;  // The most elements that one loop takes.
constexpr int64_t register_bytes = block * sizeof(double);
constexpr int64_t transposed_rows = 16;  // A cache line of f32.

// An index into the table of addresses: the values, then their scalars, then the outputs.
using Slot = std::uint8_t;
constexpr std::size_t first_scalar = Program::most_values;
constexpr std::size_t first_output = 2 * Program::most_values;
using Addresses = std::array<std::byte*, first_output + Program::most_buffers>;

class TiledLaunch final : public Launch {
 public:
  TiledLaunch(const Program& program, Context& context)
      : scratch_(context.scratch),
        shape_(program.shape),
        inputs_(program.inputs),
        sum_width_(program.sum_width.value_or(0)) {
    const Uses uses = uses_of(program);
    copies_only_ = program.outputs.size() == 1 && uses.in_tiles.count() == 1 && sum_width_ == 0;
    choose_tile(program, uses);
    for (const int v : program.outputs) output_sizes_.push_back(size_of(program.values[v].dtype));
    add_scalars(program, uses, context.kernels);
    const int64_t used = add_sources(program, uses, context.kernels);
    if (copies_only_) return;
    terms_offset_ = add_steps(program, uses, context.kernels, used);
    context.scratch.reserve(terms_offset_ + register_bytes + sum_width_ * sizeof(double));
  }

  void run(Buffers io) override {
    Addresses at;
    std::array<Cell, Program::most_values> cells;
    for (const Scalar& scalar : scalars_) {
      Cell& cell = cells[scalar.slot - first_scalar] = scalar.constant;
      at[scalar.slot] =
          scalar.input < 0 ? cell.bytes : static_cast<std::byte*>(io[scalar.input]) + scalar.offset;
    }
    execute(scalar_steps_, at, 1);
    for (const Register& r : registers_) at[r.slot] = scratch_.data() + r.offset;

    Cursors cursors;
    for (std::size_t s = 0; s < sources_.size(); ++s) {
      const Source& source = sources_[s];
      cursors[s] = {source.input < 0 ? at[first_scalar + source.slot]
                                     : static_cast<std::byte*>(io[source.input]) + source.offset,
                    nullptr, 0, 0};
    }
    int64_t done = 0;
    if (sum_width_ > 0) std::fill_n(totals(), sum_width_, 0);
    run_axis(0, io.subspan(inputs_), at, cursors, done);
    if (sum_width_ > 0) std::copy_n(totals(), sum_width_, static_cast<float*>(io.back()));
  }

 private:
  struct Cell {
    alignas(double) std::byte bytes[sizeof(double)];
  };
  struct Scalar {
    Slot slot;
    int input;       // Negative for a constant or a result.
    int64_t offset;  // In bytes, as are all offsets here.
    Cell constant;
  };
  struct Source {
    Slot slot;
    int input;  // Negative for a scalar.
    int64_t offset;
    int64_t size;
    Shape strides;
    CopyKernel strided_copy;  // Null if it is read in place.
    int64_t scratch_offset;

    StridedMatrix plane(const std::byte* data) const {
      return {data, strides[strides.size() - 2], strides.back()};
    }
  };
  struct Register {
    Slot slot;
    int64_t offset;
  };
  struct Step {
    MapKernel map;
    Slot out;
    std::array<Slot, 3> in;
  };
  // Where a source's current plane starts, and which tile its part of the scratch holds.
  struct Cursor {
    std::byte* plane;
    const std::byte* held;
    int64_t held_rows, held_columns;
  };
  using Cursors = std::array<Cursor, Program::most_values>;

  int64_t height() const { return shape_[shape_.size() - 2]; }
  int64_t width() const { return shape_.back(); }
  // A summed output is written to scratch, a pass at a time, and added to its totals from there.
  std::byte* terms() const { return scratch_.data() + terms_offset_; }
  double* totals() const { return reinterpret_cast<double*>(terms() + register_bytes); }
  void add_terms(int64_t first, int64_t count) const {
    const auto* from = reinterpret_cast<const float*>(terms());
    for (int64_t at = first % sum_width_; count > 0; at = 0) {
      const int64_t taken = std::min(count, sum_width_ - at);
      for (int64_t i = 0; i < taken; ++i) totals()[at + i] += *from++;
      count -= taken;
    }
  }
  // If so, a tile is one run of the outputs and takes one pass. Otherwise each row takes one.
  bool is_flat() const {
    return tile_rows_ == 1 || (tile_columns_ == width() && tile_rows_ * width() <= block);
  }

  void choose_tile(const Program& program, const Uses& uses) {
    tile_columns_ = std::min(width(), block);
    tile_rows_ = block / tile_columns_;
    for (std::size_t v = 0; v < program.values.size(); ++v) {
      const auto* load = std::get_if<Program::Load>(&program.values[v].source);
      if (load != nullptr && uses.live[v] && std::abs(load->strides.back()) > 1 &&
          load->strides.end()[-2] == 1) {
        tile_rows_ = std::max(tile_rows_, transposed_rows);
        tile_columns_ = std::min(width(), block / 2);
      }
    }
    tile_rows_ = std::min(tile_rows_, height());
  }

  static Step step_for(const Program& program, int v, const Kernels& kernels, std::size_t base) {
    const Program::Value& value = program.values[v];
    const std::span<const int> arguments = arguments_of(value);
    Step step{kernels.map(std::get<Program::Apply>(value.source).fn,
                          program.values[arguments.back()].dtype, value.dtype),
              static_cast<Slot>(base + v),
              {}};
    for (std::size_t i = 0; i < step.in.size(); ++i) {
      step.in[i] = base + arguments[std::min(i, arguments.size() - 1)];
    }
    return step;
  }

  void add_scalars(const Program& program, const Uses& uses, const Kernels& kernels) {
    for (int v = 0; v < std::ssize(program.values); ++v) {
      if (!uses.live[v] || !uses.scalar[v]) continue;
      const auto& [dtype, source] = program.values[v];
      Scalar scalar{static_cast<Slot>(first_scalar + v), -1, 0, {}};
      if (const auto* load = std::get_if<Program::Load>(&source)) {
        scalar.input = load->input;
        scalar.offset = load->offset * size_of(dtype);
      } else if (const auto* number = std::get_if<Number>(&source)) {
        store(dtype, scalar.constant.bytes, 0, *number);
      } else {
        scalar_steps_.push_back(step_for(program, v, kernels, first_scalar));
      }
      scalars_.push_back(scalar);
    }
  }

  // Returns the bytes of scratch that they take.
  int64_t add_sources(const Program& program, const Uses& uses, const Kernels& kernels) {
    int64_t used = 0;
    for (int v = 0; v < std::ssize(program.values); ++v) {
      const DType dtype = program.values[v].dtype;
      const auto* load = std::get_if<Program::Load>(&program.values[v].source);
      if (!uses.in_tiles[v] || (load == nullptr && !uses.scalar[v])) continue;
      const auto size = static_cast<int64_t>(size_of(dtype));
      Source source{static_cast<Slot>(v), -1, 0, size, {}, kernels.strided_copy(dtype), used};
      if (uses.scalar[v]) {
        source.strides.resize(shape_.size());
      } else {
        source.input = load->input;
        source.offset = load->offset * size;
        source.strides = load->strides;
      }
      const StridedMatrix plane = source.plane(nullptr);
      const bool rows_follow_on = tile_rows_ == 1 || !is_flat() || plane.row_stride == width();
      if (!copies_only_ && plane.column_stride == 1 && rows_follow_on) {
        source.strided_copy = nullptr;
      } else {
        used += round_up(tile_rows_ * tile_columns_ * size, alignment);
      }
      sources_.push_back(std::move(source));
    }
    return used;
  }

  // Places the registers after `used` bytes of scratch, and returns the new total.
  int64_t add_steps(const Program& program, const Uses& uses, const Kernels& kernels,
                    int64_t used) {
    struct Occupant {
      int64_t offset;
      int last_reader;
    };
    std::vector<Occupant> pool;
    std::array<Slot, Program::most_values> home{};
    for (int v = 0; v < std::ssize(program.values); ++v) {
      home[v] = v;
      if (!uses.live[v] || uses.scalar[v] || arguments_of(program.values[v]).empty()) continue;
      const auto output = std::ranges::find(program.outputs, v);
      if (output != program.outputs.end()) {
        home[v] = first_output + (output - program.outputs.begin());
      } else {
        // Never an operand's own register: a widening cast would overrun what it has yet to read.
        auto free = std::ranges::find_if(pool, [&](Occupant o) { return o.last_reader < v; });
        if (free == pool.end()) {
          free = pool.insert(free, {std::exchange(used, used + register_bytes), 0});
        }
        free->last_reader = uses.last_reader[v];
        registers_.push_back({home[v], free->offset});
      }
      Step step = step_for(program, v, kernels, 0);
      step.out = home[v];
      for (Slot& slot : step.in) slot = home[slot];
      steps_.push_back(step);
    }
    for (std::size_t o = 0; o < program.outputs.size(); ++o) {
      const Slot from = home[program.outputs[o]];
      const auto to = static_cast<Slot>(first_output + o);
      const DType dtype = program.values[program.outputs[o]].dtype;
      if (from != to)
        steps_.push_back({kernels.map(Fn::cast, dtype, dtype), to, {from, from, from}});
    }
    return used;
  }

  static void execute(std::span<const Step> steps, const Addresses& at, int64_t count) {
    for (const Step& s : steps) s.map(at[s.out], at[s.in[0]], at[s.in[1]], at[s.in[2]], count);
  }

  // `done` counts the elements of the outputs that are written.
  void run_axis(std::size_t axis, Buffers outputs, Addresses& at, Cursors& cursors,
                int64_t& done) const {
    if (axis + 2 == shape_.size()) {
      run_plane(outputs, at, cursors, done);
      done += height() * width();
      return;
    }
    const auto move = [&](int64_t steps) {
      for (std::size_t s = 0; s < sources_.size(); ++s) {
        cursors[s].plane += steps * sources_[s].strides[axis] * sources_[s].size;
      }
    };
    for (int64_t i = 0; i < shape_[axis]; ++i) {
      if (i > 0) move(1);
      run_axis(axis + 1, outputs, at, cursors, done);
    }
    move(1 - shape_[axis]);
  }

  void run_plane(Buffers outputs, Addresses& at, Cursors& cursors, int64_t done) const {
    const auto output = [&](std::size_t o, int64_t element) {
      if (sum_width_ > 0 && o + 1 == outputs.size()) return terms();
      return static_cast<std::byte*>(outputs[o]) + (done + element) * output_sizes_[o];
    };
    if (copies_only_) {
      const Source& source = sources_[0];
      return source.strided_copy(output(0, 0), width(), source.plane(cursors[0].plane), height(),
                                 width());
    }
    const bool flat = is_flat();
    for (int64_t row = 0, tiles = 0; row < height(); row += tile_rows_) {
      const int64_t rows = std::min(tile_rows_, height() - row);
      for (int64_t column = 0; column < width(); column += tile_columns_) {
        if (++tiles % 1024 == 0) interruption_point();
        const int64_t columns = std::min(tile_columns_, width() - column);
        for (int64_t pass = 0; pass < (flat ? 1 : rows); ++pass) {
          for (std::size_t s = 0; s < sources_.size(); ++s) {
            at[sources_[s].slot] =
                fetch(sources_[s], cursors[s], {row, column, rows, columns}, pass);
          }
          for (std::size_t o = 0; o < outputs.size(); ++o) {
            at[first_output + o] = output(o, (row + pass) * width() + column);
          }
          execute(steps_, at, flat ? rows * columns : columns);
          if (sum_width_ > 0)
            add_terms(done + (row + pass) * width() + column, flat ? rows * columns : columns);
        }
      }
    }
  }

  struct Tile {
    int64_t row, column, rows, columns;
  };

  // Where row `pass` of the source's tile lies, dense.
  std::byte* fetch(const Source& source, Cursor& cursor, const Tile& tile, int64_t pass) const {
    const StridedMatrix plane = source.plane(nullptr);
    std::byte* corner =
        cursor.plane +
        (tile.row * plane.row_stride + tile.column * plane.column_stride) * source.size;
    if (source.strided_copy == nullptr) return corner + pass * plane.row_stride * source.size;
    std::byte* copy = scratch_.data() + source.scratch_offset;
    // A scalar or a bias gives the same tile again and again.
    if (corner != cursor.held || tile.rows > cursor.held_rows ||
        tile.columns > cursor.held_columns) {
      source.strided_copy(copy, tile_columns_, source.plane(corner), tile.rows, tile.columns);
      cursor = {cursor.plane, corner, tile.rows, tile.columns};
    }
    return copy + pass * tile_columns_ * source.size;
  }

  const Scratch& scratch_;
  Shape shape_;
  int inputs_;
  int64_t sum_width_;  // Zero if there is no sum.
  int64_t terms_offset_ = 0;
  bool copies_only_ = false;  // One source goes to one output, a whole plane at a time.
  int64_t tile_rows_ = 0, tile_columns_ = 0;
  std::vector<std::uint8_t> output_sizes_;
  std::vector<Scalar> scalars_;
  std::vector<Source> sources_;
  std::vector<Register> registers_;
  std::vector<Step> scalar_steps_, steps_;
};

}  // namespace

std::unique_ptr<Launch> prepare_tiled(const Program& program, Context& context) {
  return std::make_unique<TiledLaunch>(program, context);
}

}  // namespace tutti::detail::cpu
