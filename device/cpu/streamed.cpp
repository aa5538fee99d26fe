// Elementwise programs in f32 whose operands lie along rows: nearly all that training does.
#include <algorithm>
#include <numeric>

#include "core/interruption.hpp"
#include "device/cpu/program.hpp"
#include "device/cpu/stream_code.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

static_assert(2 * Program::most_values + Program::most_buffers <= StreamJob::most_places);

// The elements as `rows` rows of `width`, and then one of `rest`.
struct Rows {
  int64_t rows, width, rest;
};

constexpr int64_t longest_band = 1 << 22;  // Elements between interruption points.

// Whether the rows could be of any multiple of their width. A row that is the same each time, such
// as a bias, is then repeated in scratch.
bool rows_can_join(const Program& program, const StreamCode& code) {
  return std::ranges::all_of(code.sources, [&](int v) {
    const auto* load = std::get_if<Program::Load>(&program.values[v].source);
    return load == nullptr || load->strides[0] == 0 ||
           (load->strides[0] == program.shape[1] && load->strides[1] == 1);
  });
}

// Rows that waste little of the chunks, if there are any.
std::optional<Rows> choose_rows(const Program& program, const StreamCode& code, int64_t chunk) {
  for (const int v : code.sources) {
    const auto* load = std::get_if<Program::Load>(&program.values[v].source);
    if (load != nullptr && (load->strides[0] < 0 || load->strides[1] < 0 || load->strides[1] > 1))
      return std::nullopt;
  }
  const int64_t height = program.shape[0];
  const int64_t count = height * program.shape[1];
  const int64_t sum_width = program.sum_width.value_or(1);
  int64_t width = program.shape[1];
  if (rows_can_join(program, code) && (height > 1 || program.sum_width)) {
    const int64_t period = std::lcm(height > 1 ? width : 1, sum_width);
    const int64_t exact = std::lcm(period, 512);
    width = std::min<int64_t>(count, exact <= 4096 ? exact : round_up(2048, period));
  } else if (rows_can_join(program, code)) {
    width = std::min(width, longest_band);
  }
  if (2 * width < chunk || width % sum_width != 0) return std::nullopt;
  return Rows{count / width, width, count % width};
}

class StreamedLaunch final : public Launch {
 public:
  StreamedLaunch(const Program& program, StreamCode code, Rows rows, int64_t chunk_bytes,
                 Context& context)
      : context_(context),
        code_(std::move(code)),
        rows_(rows),
        height_(program.shape[0]),
        width_(program.shape[1]),
        sum_width_(program.sum_width.value_or(0)),
        used_(static_cast<int64_t>(code_.places) * chunk_bytes) {
    numbers_.reserve(code_.sources.size());  // Streams point into it.
    for (const int v : code_.sources) add_source(program.values[v]);
    for (std::size_t o = 0; o < program.stored_outputs(); ++o)
      add_output(program.inputs + static_cast<int>(o), program.values[program.outputs[o]].dtype);
    if (sum_width_ > 0) add_sum();
    choose_prefetches();
    context.scratch.reserve(used_);
  }

  void run(Buffers io) override {
    for (std::size_t s = 0; s < streams_.size(); ++s) open(streams_[s], origins_[s], io);
    if (sum_width_ > 0) begin_sum();
    // Partial sums in f32 are kept short, so that the error does not grow with the length.
    const int64_t band =
        sum_width_ > 0 ? 32
                       : std::max<int64_t>(longest_band / std::max<int64_t>(rows_.width, 1), 1);
    for (int64_t row = 0; row < rows_.rows; row += band) {
      if (row > 0) interruption_point();
      run_band(std::min(band, rows_.rows - row), rows_.width);
    }
    if (rows_.rest > 0) run_band(1, rows_.rest);
    if (sum_width_ > 0) end_sum(static_cast<float*>(io.back()));
  }

 private:
  struct Origin {
    int buffer = -1;  // Negative for a number or the sum.
    int64_t offset = 0, extent = 0;
    int64_t in_scratch = -1;  // Of a repeated row.
  };

  int64_t take_scratch(int64_t bytes) {
    return std::exchange(used_, used_ + static_cast<int64_t>(round_up(bytes, alignment)));
  }
  float* parts() const { return reinterpret_cast<float*>(context_.scratch.data() + parts_offset_); }
  double* totals() const {
    return reinterpret_cast<double*>(context_.scratch.data() + totals_offset_);
  }

  void add_source(const Program::Value& value) {
    if (const auto* number = std::get_if<Number>(&value.source)) {
      float& kept = numbers_.emplace_back(with_type(
          value.dtype, [&]<class T>(T) { return static_cast<float>(convert<T>(*number)); }));
      streams_.push_back(
          {RowCursor::Use::spread, false, 0, 0, reinterpret_cast<std::byte*>(&kept)});
      origins_.emplace_back();
      return;
    }
    const auto& [input, offset, strides] = std::get<Program::Load>(value.source);
    const auto size = static_cast<int64_t>(size_of(value.dtype));
    Origin origin{input, offset * size, ((height_ - 1) * strides[0] + width_) * size};
    int64_t row_stride = strides[0];
    if (strides[1] == 1 && rows_.width != width_) {
      if (height_ > 1 && row_stride == 0) {
        origin.extent = rows_.width * size;
        origin.in_scratch = take_scratch(origin.extent);
      } else {
        row_stride = rows_.width;
      }
    }
    const auto use = strides[1] == 0 ? RowCursor::Use::spread : RowCursor::Use::read;
    streams_.push_back({use, size == 1, row_stride * size, 0});
    origins_.push_back(origin);
  }

  void add_output(int buffer, DType dtype) {
    const auto size = static_cast<int64_t>(size_of(dtype));
    streams_.push_back({RowCursor::Use::write, size == 1, rows_.width * size, 0});
    origins_.push_back({buffer});
  }

  void add_sum() {
    streams_.push_back({RowCursor::Use::update, false, 0, 0});
    origins_.emplace_back();
    parts_offset_ = take_scratch(rows_.width * int64_t{sizeof(float)});
    totals_offset_ = take_scratch(rows_.width * int64_t{sizeof(double)});
  }

  void begin_sum() {
    streams_.back().row = reinterpret_cast<std::byte*>(parts());
    std::fill_n(parts(), rows_.width, 0);
    std::fill_n(totals(), rows_.width, 0);
  }

  void end_sum(float* out) const {
    double* sums = totals();
    for (int64_t rows = rows_.width / sum_width_; rows > 1; rows -= rows / 2) {
      const int64_t moved = rows / 2 * sum_width_;
      const double* upper = sums + rows * sum_width_ - moved;
      for (int64_t i = 0; i < moved; ++i) sums[i] += upper[i];
    }
    std::copy_n(sums, sum_width_, out);
  }

  // The more streams there are, the longer a chunk takes, and the less room each has in L1.
  void choose_prefetches() {
    if (height_ * width_ <= 4096) return;
    const auto moves = [&](const RowCursor& stream) {
      return stream.use != RowCursor::Use::spread && stream.use != RowCursor::Use::update &&
             !stream.bytes && (stream.row_stride != 0 || height_ * width_ == rows_.width);
    };
    const int64_t distance = std::ranges::count_if(streams_, moves) <= 6 ? 4096 : 2048;
    const int64_t row_bytes = rows_.width * int64_t{sizeof(float)};
    for (RowCursor& stream : streams_) {
      if (!moves(stream)) continue;
      stream.ahead = row_bytes > distance ? distance : distance / row_bytes * stream.row_stride;
    }
  }

  void open(RowCursor& stream, const Origin& origin, Buffers io) const {
    if (origin.buffer < 0) return;
    stream.row = static_cast<std::byte*>(io[origin.buffer]) + origin.offset;
    if (origin.in_scratch >= 0) {
      std::byte* repeated = context_.scratch.data() + origin.in_scratch;
      context_.kernels.strided_copy(stream.bytes ? DType::u8 : DType::f32)(
          repeated, width_, {stream.row, 0, 1}, rows_.width / width_, width_);
      stream.row = repeated;
    }
    if (stream.use == RowCursor::Use::read) stream.end = stream.row + origin.extent;
  }

  void run_band(int64_t rows, int64_t width) {
    context_.kernels.run_streams(
        {code_.instructions, streams_, code_.places, context_.scratch.data()}, rows, width);
    if (sum_width_ > 0) context_.kernels.flush_sums(totals(), parts(), width);
  }

  const Context& context_;
  StreamCode code_;
  Rows rows_;
  int64_t height_, width_;  // The program's own.
  int64_t sum_width_;       // Zero if there is no sum.
  int64_t parts_offset_ = 0, totals_offset_ = 0;
  int64_t used_;  // Bytes of scratch.
  std::vector<float> numbers_;
  std::vector<RowCursor> streams_;
  std::vector<Origin> origins_;
};

}  // namespace

std::unique_ptr<Launch> prepare_streamed(const Program& program, Context& context) {
  if (context.kernels.run_streams == nullptr || program.shape.size() != 2) return nullptr;
  auto code = stream_code(program, context.kernels);
  if (!code) return nullptr;
  const std::size_t vector_bytes = context.kernels.vector_bytes;
  const auto chunk_bytes = static_cast<int64_t>(vectors_in_chunk(vector_bytes) * vector_bytes);
  const auto rows = choose_rows(program, *code, chunk_bytes / int64_t{sizeof(float)});
  if (!rows) return nullptr;
  return std::make_unique<StreamedLaunch>(program, std::move(*code), *rows, chunk_bytes, context);
}

}  // namespace tutti::detail::cpu
