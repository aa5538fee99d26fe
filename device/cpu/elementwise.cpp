// Runs elementwise programs. Preparing one chooses its tiles (tiling.hpp) and compiles it to
// bytecode (bytecode_compiler.hpp). A launch computes the scalars, and then for each tile points a
// cursor at every source and output and calls the interpreter (simd/interpreter.hpp).
#include <algorithm>

#include "core/interruption.hpp"
#include "core/message.hpp"
#include "device/cpu/launch.hpp"
#include "device/cpu/tiling.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

class ElementwiseLaunch final : public Launch {
 public:
  ElementwiseLaunch(const Program& program, const Uses& uses, Context& context)
      : context_(context),
        shape_(program.shape),
        tiling_(program, uses, context.kernels),
        code_(compile_bytecode(program, uses, context.kernels, tiling_.uses_accumulator)),
        sum_width_(sum_width(program)),
        f64_sums_(program.f64_sums),
        scalars_(program.values.size()),
        addresses_(program.values.size()),
        slots_(code_.slots) {
    const std::size_t widest = tiling_.uses_accumulator ? sizeof(float) : sizeof(double);
    const auto block_bytes = static_cast<int64_t>(round_up(tiling_.block * widest, alignment));
    scratch_bytes_ = std::ssize(slots_) * block_bytes;
    add_values(program, uses);
    const std::size_t broadcasts = add_operands(program, uses);
    if (tiling_.uses_accumulator && element_count(shape_) >= 2048) choose_prefetches();
    for (std::size_t o = program.full_outputs(); o < program.outputs.size(); ++o)
      add_sum(uses.sources.size() + o, program.inputs + o);
    const std::span cursors(cursors_);
    frame_ = {code_.body,
              cursors.first(broadcasts),
              cursors.subspan(broadcasts),
              slots_.data(),
              nullptr,
              tiling_.block,
              block_bytes,
              tiling_.uses_accumulator};
    if (!tiling_.only_copies) context.scratch.reserve(scratch_bytes_);
  }

  void run(Buffers io) override {
    for (const Input& input : inputs_)
      addresses_[input.value] = static_cast<std::byte*>(io[input.buffer]) + input.offset;
    for (const Instruction& i : code_.prologue)
      i.map(addresses_[i.a], addresses_[i.b], addresses_[i.c], addresses_[i.d], 1);
    for (Operand& operand : operands_) {
      operand.plane = operand.output < 0 ? addresses_[operand.value]
                                         : static_cast<std::byte*>(io[operand.output]);
      operand.copied = {};
    }
    for (Cursor& cursor : frame_.broadcast) cursor.broadcast_from = nullptr;
    if (frame_.scratch != context_.scratch.data() && !tiling_.only_copies) {
      frame_.scratch = context_.scratch.data();
      for (std::size_t slot = 0; slot < slots_.size(); ++slot)
        slots_[slot] = frame_.own_block(slot);
    }
    for (const Sum& sum : sums_) begin_sum(sum);
    done_ = unchecked_ = 0;
    run_axis(0);
    for (const Sum& sum : sums_) end_sum(sum, io[sum.buffer]);
  }

 private:
  struct Input {
    int value, buffer;
    int64_t offset;  // In bytes.
  };
  struct Tile {
    std::byte* corner;
    int64_t rows, columns;
  };
  // A source or a stored output. Operand i has cursor i.
  struct Operand {
    int value;
    int output;  // Its buffer, or -1 for a source.
    Shape strides;
    int64_t element_bytes, row_stride, column_stride;
    CopyKernel copy;
    int64_t copy_offset = -1;  // Of its tile in scratch, if it is fetched by copying.
    std::byte* plane = nullptr;
    Tile copied{};  // What its tile in scratch holds.
  };

  int64_t take_scratch(int64_t bytes) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, alignment));
  }

  void add_values(const Program& program, const Uses& uses) {
    for (int v = 0; v < std::ssize(program.values); ++v) {
      const auto& [dtype, source] = program.values[v];
      addresses_[v] = scalars_[v].bytes;
      if (const auto* number = std::get_if<Number>(&source))
        store(dtype, addresses_[v], 0, *number);
      if (const auto* load = std::get_if<Program::Load>(&source); load != nullptr && uses.live[v])
        inputs_.push_back({v, load->input, load->offset * static_cast<int64_t>(size_of(dtype))});
    }
  }

  // Puts the broadcast sources first, and returns their number.
  std::size_t add_operands(const Program& program, const Uses& uses) {
    std::size_t broadcasts = 0;
    std::uint8_t slot = 0;
    const auto add = [&](int v, int output, const Shape& strides) {
      const DType dtype = program.values[v].dtype;
      const auto size = static_cast<std::uint8_t>(size_of(dtype));
      const int64_t row_stride = strides.end()[-2];
      Operand operand{v,
                      output,
                      strides,
                      size,
                      row_stride,
                      strides.back(),
                      context_.kernels.strided_copy(dtype)};
      Cursor cursor{slot++, size, output < 0, output >= 0,
                    tiling_.rows_per_run * row_stride * size};
      const Fetch fetch = tiling_.fetch(strides);
      if (fetch == Fetch::copy) {
        operand.copy_offset =
            take_scratch(rows_to_copy(operand, tiling_.rows) * tiling_.columns * size);
        cursor.run_stride = row_stride == 0 ? 0 : tiling_.run_length() * size;
      }
      const std::size_t at = fetch == Fetch::broadcast ? broadcasts++ : operands_.size();
      operands_.insert(operands_.begin() + at, std::move(operand));
      cursors_.insert(cursors_.begin() + at, cursor);
    };
    for (const int v : uses.sources) {
      const auto* load = std::get_if<Program::Load>(&program.values[v].source);
      add(v, -1, load != nullptr ? load->strides : Shape(shape_.size()));
    }
    for (int o = 0; o < static_cast<int>(program.full_outputs()); ++o)
      add(program.outputs[o], program.inputs + o, dense_strides(shape_));
    return broadcasts;
  }

  // A source that is the same in every row needs only one run.
  int64_t rows_to_copy(const Operand& operand, int64_t rows) const {
    return operand.row_stride == 0 ? std::min(rows, tiling_.rows_per_run) : rows;
  }

  // Prefetches the floats that are read or written directly, and only once. With more of them
  // a block takes longer and each has less room in L1, so the distance is shorter.
  void choose_prefetches() {
    std::vector<Cursor*> chosen;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const Operand& operand = operands_[i];
      if (tiling_.fetch(operand.strides) == Fetch::direct && operand.element_bytes > 1 &&
          (operand.row_stride != 0 || tiling_.height == 1))
        chosen.push_back(&cursors_[i]);
    }
    const int64_t distance = chosen.size() <= 6 ? 4096 : 2048;
    for (Cursor* c : chosen) {
      const int64_t run_bytes = tiling_.run_length() * c->element_bytes;
      c->prefetch_bytes = run_bytes > distance ? distance : distance / run_bytes * c->run_stride;
    }
  }

  // Runs every plane below `axis`, and leaves the operands where it found them.
  void run_axis(std::size_t axis) {
    if (axis + 2 == shape_.size()) return run_plane();
    const auto advance = [&](int64_t steps) {
      for (Operand& o : operands_) o.plane += steps * o.strides[axis] * o.element_bytes;
    };
    for (int64_t i = 0; i < shape_[axis]; ++i) {
      if (i > 0) advance(1);
      run_axis(axis + 1);
    }
    advance(1 - shape_[axis]);
  }

  void run_plane() {
    const Tiling& t = tiling_;
    if (t.only_copies) {
      const Operand& from = operands_[0];
      return from.copy(operands_[1].plane, t.width,
                       {from.plane, from.row_stride, from.column_stride}, t.height, t.width);
    }
    for (int64_t row = 0, rows = 0; row < t.height; row += rows) {
      // The rows that are too few for a whole run form a last tile of their own.
      rows = std::min(t.rows, t.height - row);
      const int64_t runs = rows > t.rows_per_run ? rows / t.rows_per_run : 1;
      const int64_t rows_per_run = std::min(rows, t.rows_per_run);
      rows = runs * rows_per_run;
      for (int64_t column = 0; column < t.width; column += t.columns) {
        if (unchecked_ >= Tiling::largest_tile) {
          interruption_point();
          unchecked_ = 0;
        }
        const int64_t columns = std::min(t.columns, t.width - column);
        Cursor* cursor = cursors_.data();
        for (Operand& o : operands_) {
          const int64_t corner = (row * o.row_stride + column * o.column_stride) * o.element_bytes;
          (cursor++)->data = fetch(o, {o.plane + corner, rows, columns});
        }
        context_.kernels.interpret(frame_, runs, rows_per_run * columns);
        for (const Sum& sum : sums_)
          add_to_totals(sum, row * t.width + column, runs, rows_per_run * columns);
        unchecked_ += rows * columns;
      }
    }
    done_ += t.height * t.width;
  }

  // Returns the first run of the operand's tile, after copying the tile to scratch if need be.
  std::byte* fetch(Operand& o, Tile tile) const {
    if (o.copy_offset < 0) return tile.corner;
    std::byte* copy = frame_.scratch + o.copy_offset;
    tile.rows = rows_to_copy(o, tile.rows);
    if (tile.corner != o.copied.corner || tile.rows > o.copied.rows ||
        tile.columns > o.copied.columns) {
      o.copy(copy, tiling_.columns, {tile.corner, o.row_stride, o.column_stride}, tile.rows,
             tile.columns);
      o.copied = tile;
    }
    return copy;
  }

  // A summed output goes to `terms` in scratch, and after each tile from there to `totals`. With
  // partial sums, all the runs of a tile are added into one, and the totals are a run long too.
  struct Sum {
    std::size_t buffer, cursor;
    int64_t terms_offset, totals_offset;
  };
  float* terms(const Sum& sum) const {
    return reinterpret_cast<float*>(frame_.scratch + sum.terms_offset);
  }
  double* totals(const Sum& sum) const {
    return reinterpret_cast<double*>(frame_.scratch + sum.totals_offset);
  }
  int64_t total_count() const { return tiling_.partial_sums ? tiling_.run_length() : sum_width_; }

  void add_sum(std::size_t slot, std::size_t buffer) {
    const bool partial = tiling_.partial_sums;
    const int64_t row_bytes = tiling_.columns * int64_t{sizeof(float)};
    sums_.push_back({buffer, cursors_.size(),
                     take_scratch((partial ? tiling_.rows_per_run : tiling_.rows) * row_bytes),
                     take_scratch(total_count() * int64_t{sizeof(double)})});
    cursors_.push_back({static_cast<std::uint8_t>(slot), sizeof(float), partial, true,
                        partial ? 0 : tiling_.rows_per_run * row_bytes});
  }

  void begin_sum(const Sum& sum) {
    cursors_[sum.cursor].data = frame_.scratch + sum.terms_offset;
    if (tiling_.partial_sums) std::fill_n(terms(sum), total_count(), 0);
    std::fill_n(totals(sum), total_count(), 0);
  }

  // `first` is the index of the tile's corner within its plane.
  void add_to_totals(const Sum& sum, int64_t first, int64_t runs, int64_t length) const {
    double* const sums = totals(sum);
    if (tiling_.partial_sums) return context_.kernels.flush_sums(sums, terms(sum), length);
    for (int64_t run = 0; run < runs; ++run, first += tiling_.rows_per_run * tiling_.width) {
      const float* from = terms(sum) + run * tiling_.run_length();
      for (int64_t at = (done_ + first) % sum_width_, left = length; left > 0; at = 0) {
        const int64_t taken = std::min(left, sum_width_ - at);
        for (int64_t i = 0; i < taken; ++i) sums[at + i] += *from++;
        left -= taken;
      }
    }
  }

  // The totals are rows of `sum_width_`. The upper half is added to the lower until one is left.
  void end_sum(const Sum& sum, void* out) const {
    double* const sums = totals(sum);
    for (int64_t rows = total_count() / sum_width_; rows > 1; rows -= rows / 2) {
      const int64_t moved = rows / 2 * sum_width_;
      const double* upper = sums + rows * sum_width_ - moved;
      for (int64_t i = 0; i < moved; ++i) sums[i] += upper[i];
    }
    if (f64_sums_) return void(std::copy_n(sums, sum_width_, static_cast<double*>(out)));
    std::copy_n(sums, sum_width_, static_cast<float*>(out));
  }

  struct Scalar {
    alignas(double) std::byte bytes[sizeof(double)];
  };

  const Context& context_;
  Shape shape_;
  Tiling tiling_;
  Bytecode code_;
  int64_t sum_width_;  // Zero if there is no sum.
  bool f64_sums_;
  int64_t scratch_bytes_ = 0;
  std::vector<Scalar> scalars_;        // For each value, room for a constant or a computed scalar.
  std::vector<std::byte*> addresses_;  // For each load or scalar, its first element.
  std::vector<std::byte*> slots_;
  std::vector<Input> inputs_;
  std::vector<Operand> operands_;
  std::vector<Cursor> cursors_;  // Those of the operands, then those of the sums.
  std::vector<Sum> sums_;
  Frame frame_{};
  int64_t done_ = 0;       // The elements of the planes that this run has finished.
  int64_t unchecked_ = 0;  // The elements since the last interruption point.
};

}  // namespace

std::unique_ptr<Launch> prepare(const Program& work, Context& context) {
  ensure(work.values.size() <= Program::most_values);
  if (element_count(work.shape) == 0) {
    return launch_of([sums = work.reduced_outputs, bytes = work.lines.outer * work.lines.inner *
                                                           (work.f64_sums ? 8 : 4)](Buffers io) {
      for (void* sum : io.last(sums))
        std::fill_n(static_cast<std::byte*>(sum), bytes, std::byte{0});
    });
  }
  if (work.form == Program::Form::rows) return prepare_rows(work, context);
  if (work.form == Program::Form::sums && work.lines.outer > 1) return prepare_slabs(work, context);
  const Program program = coalesce_axes(work);
  return std::make_unique<ElementwiseLaunch>(program, Uses(program), context);
}

std::unique_ptr<Launch> prepare(const work::LstmCell& work, Context& context) {
  if (work.batch * work.width == 0) return empty_launch();
  return launch_of([work, cell = context.kernels.lstm_cell](Buffers io) { cell(work, io); });
}

}  // namespace tutti::detail::cpu
