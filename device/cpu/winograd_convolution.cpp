// Convolution with a stride of 1 by Winograd's method, in all three passes. simd/toom_cook.hpp
// derives the transforms. Once the tiles of the image and the filters are transformed, each of the
// side x side points of a tile is an independent matmul:
//   forward and image gradient:  out[tile, filter] = in[tile, channel] w[channel, filter]
//   weight gradient:             dw[channel, filter] = in[tile, channel]' dy[tile, filter]
//
// The work is cut into blocks of tiles, panels of output channels and chunks of input channels, so
// that the transformed data in use stays in L2. Transformed filters are up to four times the size
// of the weights (36 points for 9 taps). They are kept only if they are few and serve several
// blocks. Otherwise they exist for one chunk of one panel at a time.
#include <algorithm>

#include "core/interruption.hpp"
#include "device/cpu/convolution.hpp"
#include "device/cpu/convolution_fixups.hpp"
#include "device/cpu/image_kernels.hpp"
#include "device/cpu/prefetcher.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;

// Any pass as a correlation from `in` to `out`. The image gradient is a forward pass from dy to dx,
// with the filters flipped and their input and output channels swapped.
struct Correlation {
  Correlation(const work::Convolution& w, const Winograd& method) {
    const bool back = w.pass == Pass::image_gradient;
    const int64_t taps = method.taps * method.taps;
    in = {w.height.in, w.width.in, w.channels, 0, 0, 0, 0, 0, 0, 0};
    out = {w.height.out, w.width.out, w.filters, 0, 0, 0, 0, 0, 0, 0};
    filters = {w.channels, w.filters, taps, w.channels * taps, back};
    if (back) {
      std::swap(in, out);
      std::swap(filters.inputs, filters.outputs);
      std::swap(filters.input_stride, filters.output_stride);
    }
    in.top = back ? method.taps - 1 - w.height.padding : w.height.padding;
    in.left = back ? method.taps - 1 - w.width.padding : w.width.padding;
    in.down = out.down = divide_up(out.height, method.tile);
    in.across = out.across = divide_up(out.width, method.tile);
    tiles = w.batch * out.down * out.across;
  }

  Tiles in, out;
  Filters filters;
  int64_t tiles;
};

// Consecutive tiles or channels.
struct Range {
  int64_t first, count;
};

template <class Body>
void for_each_range(int64_t total, int64_t length, const Body& body) {
  for (int64_t first = 0; first < total; first += length) {
    body(Range{first, std::min(length, total - first)});
  }
}

struct Blocking {
  int64_t block, panel, chunk;  // Tiles, output channels, input channels.
  bool keeps_filters;
};

// Filters that are not kept are transformed again for each block, so their blocks are large. A
// panel is as wide as the widest microkernel.
Blocking choose_blocking(const Correlation& c, int64_t points, int64_t lanes) {
  constexpr int64_t most_kept = 640 << 10;  // Floats. More are as slow to read as to remake.
  const int64_t inputs = divide_up(c.filters.inputs, lanes) * lanes;
  const int64_t outputs = divide_up(c.filters.outputs, lanes) * lanes;
  const int64_t transformed = points * inputs * outputs;
  // Tiles that fit one block use each filter once, so keeping many would only spill the cache.
  const bool few = transformed <= (c.tiles > 64 ? most_kept : 100 << 10);
  const int64_t blocks = divide_up(c.tiles, !few ? 128 : inputs + outputs <= 32 ? 48 : 24);
  return {.block = divide_up(c.tiles, blocks),
          .panel = std::min(outputs, std::max<int64_t>(4 * lanes, 32)),
          .chunk = std::min<int64_t>(inputs, few ? 64 : 32),
          .keeps_filters = few && blocks > 1};
}

// A part of the scratch that holds `count` sets of WinogradMatrices.
class ScratchRegion {
 public:
  // An odd number of cache lines between points spreads a tile over the sets of the cache.
  ScratchRegion(int64_t start, int64_t count, int64_t points, int64_t rows, int64_t columns)
      : start_(start),
        count_(count),
        columns_(columns),
        point_stride_((divide_up(rows * columns, 16) | 1) * 16),
        set_stride_(points * point_stride_),
        rows_(rows, columns) {}

  int64_t end() const { return start_ + count_ * set_stride_; }
  const std::int32_t* rows() const { return rows_.data(); }
  WinogradMatrices at(const Scratch& scratch, int64_t set) const {
    return {scratch.data<float>() + start_ + set % count_ * set_stride_, point_stride_, columns_};
  }

 private:
  int64_t start_, count_, columns_, point_stride_, set_stride_;
  OffsetTable rows_;
};

class WinogradConvolution final : public Launch {
 public:
  WinogradConvolution(const work::Convolution& work, const Winograd& method,
                      const ImageKernels& kernels, Scratch& scratch)
      : work_(work),
        method_(method),
        kernels_(kernels),
        scratch_(scratch),
        c_(work, method),
        b_(choose_blocking(c_, method.points(), kernels.lanes)),
        chunks_(divide_up(c_.filters.inputs, b_.chunk)),
        inputs_(0, keeps_inputs() ? chunks_ : 1, method.points(), b_.block, b_.chunk),
        outputs_(inputs_.end(), 1, method.points(), b_.block, b_.panel),
        filters_(outputs_.end(),
                 b_.keeps_filters ? chunks_ * divide_up(c_.filters.outputs, b_.panel) : 1,
                 method.points(), b_.chunk, b_.panel),
        channels_(b_.chunk, 1) {
    scratch.reserve(filters_.end() * sizeof(float));
  }

  void run(Buffers io) override {
    const auto* images = static_cast<const float*>(io[0]);
    const auto* second = static_cast<const float*>(io[1]);
    auto* result = static_cast<float*>(io[2]);
    const bool sums = work_.pass == Pass::weight_gradient;
    finite_ = true;
    for_each_range(c_.tiles, b_.block, [&](Range block) {
      interruption_point();
      const Range next{block.first + block.count, b_.block};
      input_prefetcher_ = lines_of(images, c_.in, next);
      output_prefetcher_ = sums ? lines_of(second, c_.out, next) : lines_of(result, c_.out, block);
      for_each_range(c_.filters.outputs, b_.panel, [&](Range panel) {
        if (sums) return sum_filters(images, second, result, block, panel);
        correlate(images, second, result, block, panel);
      });
    });
    if (!finite_) recompute_non_finite(work_, io);
  }

 private:
  void correlate(const float* images, const float* weights, float* results, Range block,
                 Range panel) {
    const WinogradMatrices out = outputs_.at(scratch_, 0);
    for_each_range(c_.filters.inputs, b_.chunk, [&](Range chunk) {
      const WinogradMatrices in = inputs(images, block, panel, chunk);
      const WinogradMatrices by = filters(panel, chunk);
      if (!b_.keeps_filters || block.first == 0) {
        method_.from_filters(weights + offset(panel, chunk), part(panel, chunk), by);
        const bool is_last = chunk.first + chunk.count == c_.filters.inputs;
        weight_prefetcher_ = is_last ? weights_of(weights, panel.first + b_.panel, 0)
                                     : weights_of(weights, panel.first, chunk.first + b_.chunk);
      }
      matmul({block.count, chunk.count, panel.count, in.data, inputs_.rows(), channels_.data(),
              chunk.count, 1, by.data, by.row_stride, out.data, outputs_.rows(), chunk.first > 0},
             in, by, out);
    });
    finite_ &= method_.to_outputs(results + panel.first, part(c_.out, block, panel), out);
  }

  void sum_filters(const float* images, const float* dy, float* weights, Range block, Range panel) {
    const WinogradMatrices by = outputs_.at(scratch_, 0);
    method_.from_outputs(dy + panel.first, part(c_.out, block, panel), by);
    const bool later = block.first > 0;
    for_each_range(c_.filters.inputs, b_.chunk, [&](Range chunk) {
      const WinogradMatrices in = inputs(images, block, panel, chunk);
      const WinogradMatrices out = filters(panel, chunk);
      if (!b_.keeps_filters) weight_prefetcher_ = weights_of(weights, panel.first, chunk.first);
      matmul({chunk.count, block.count, panel.count, in.data, channels_.data(), inputs_.rows(),
              block.count, in.row_stride, by.data, by.row_stride, out.data, filters_.rows(),
              later && b_.keeps_filters},
             in, by, out);
      if (b_.keeps_filters && block.first + block.count < c_.tiles) return;
      finite_ &= method_.to_filters(weights + offset(panel, chunk), part(panel, chunk), out,
                                    later && !b_.keeps_filters);
    });
  }

  // Runs the matmul of every point. `args` describes that of the first.
  void matmul(IndirectMatmul args, const WinogradMatrices& a, const WinogradMatrices& b,
              const WinogradMatrices& out) {
    args.columns = divide_up(args.columns, kernels_.lanes) * kernels_.lanes;
    for (int64_t point = 0; point < method_.points(); ++point) {
      for (Prefetcher* prefetcher : {&input_prefetcher_, &output_prefetcher_, &weight_prefetcher_})
        prefetcher->prefetch_next();
      kernels_.matmul(args);
      args.a += a.point_stride;
      args.b += b.point_stride;
      args.out += out.point_stride;
    }
  }

  // Prefetches the lines of pixels that a range of tiles covers.
  Prefetcher lines_of(const float* images, const Tiles& t, Range block) const {
    const auto line = [&](int64_t tile) {
      const int64_t row = divide_up(std::min(tile, c_.tiles), t.across);
      return row / t.down * t.height + std::min(row % t.down * method_.tile, t.height);
    };
    const int64_t first = line(block.first);
    const int64_t stride = t.width * t.pixel_stride;
    const int64_t calls = method_.points() * chunks_ * divide_up(c_.filters.outputs, b_.panel);
    return {images + first * stride, (line(block.first + block.count) - first) * stride, 1, 0,
            calls};
  }

  // Prefetches the weights of the panel and the chunk that start at these channels.
  Prefetcher weights_of(const float* weights, int64_t output, int64_t input) const {
    const Filters& f = c_.filters;
    const int64_t outputs = std::min(b_.panel, f.outputs - output);
    const int64_t inputs = std::min(b_.chunk, f.inputs - input);
    if (outputs <= 0) return {};
    weights += output * f.output_stride + input * f.input_stride;
    if (f.flipped)
      return {weights, outputs * f.output_stride, inputs, f.input_stride, method_.points()};
    return {weights, inputs * f.input_stride, outputs, f.output_stride, method_.points()};
  }

  // A block's first panel transforms each chunk of the inputs, which is kept if more panels follow.
  bool keeps_inputs() const { return c_.filters.outputs > b_.panel; }
  WinogradMatrices inputs(const float* images, Range block, Range panel, Range chunk) const {
    const WinogradMatrices matrices = inputs_.at(scratch_, chunk.first / b_.chunk);
    if (panel.first == 0)
      method_.from_inputs(images + chunk.first, part(c_.in, block, chunk), matrices);
    return matrices;
  }
  WinogradMatrices filters(Range panel, Range chunk) const {
    return filters_.at(scratch_, panel.first / b_.panel * chunks_ + chunk.first / b_.chunk);
  }
  int64_t offset(Range panel, Range chunk) const {
    return panel.first * c_.filters.output_stride + chunk.first * c_.filters.input_stride;
  }
  Filters part(Range panel, Range chunk) const {
    Filters some = c_.filters;
    some.inputs = chunk.count;
    some.outputs = panel.count;
    return some;
  }
  static Tiles part(Tiles tiles, Range block, Range channels) {
    tiles.first = block.first;
    tiles.count = block.count;
    tiles.channels = channels.count;
    return tiles;
  }

  work::Convolution work_;
  const Winograd& method_;
  const ImageKernels& kernels_;
  Scratch& scratch_;
  Correlation c_;
  Blocking b_;
  int64_t chunks_;
  ScratchRegion inputs_, outputs_, filters_;
  OffsetTable channels_;
  Prefetcher input_prefetcher_, output_prefetcher_, weight_prefetcher_;
  bool finite_ = true;  // Whether all the results of this run are finite so far.
};

// Costs count multiply-adds of vectors. A direct sum has one for each tap of each output pixel.
// Winograd has one for each point of each tile, plus the transforms of the tiles and the filters.
double direct_cost(const work::Convolution& w, int64_t lanes) {
  const double pixels = static_cast<double>(w.batch) * w.height.out * w.width.out;
  return pixels * w.height.taps * w.width.taps * w.channels * w.filters / lanes;
}

double winograd_cost(const work::Convolution& w, const Winograd& method, int64_t lanes) {
  constexpr double tile_transform = 10;  // For each point and vector of channels.
  constexpr double filter_transform = 10;
  const Correlation c(w, method);
  const auto inputs = static_cast<double>(c.filters.inputs);
  const auto vectors = static_cast<double>(divide_up(c.filters.outputs, lanes));
  const double transforms = tile_transform * (vectors + divide_up(c.filters.inputs, lanes));
  return method.points() *
         (c.tiles * (inputs * vectors + transforms) + filter_transform * inputs * vectors);
}

}  // namespace

std::unique_ptr<Launch> prepare_winograd(const work::Convolution& work, Context& context) {
  const ImageKernels& kernels = best_image_kernels();
  const Winograd* best = nullptr;
  double least = direct_cost(work, kernels.lanes);
  for (const Winograd& method : kernels.winograd) {
    const auto fits = [&](const work::WindowDim& s) {
      return s.taps == method.taps && s.stride == 1 && s.dilation == 1 && s.padding < s.taps;
    };
    if (work.groups != 1 || !fits(work.height) || !fits(work.width)) continue;
    const double cost = winograd_cost(work, method, kernels.lanes);
    if (cost >= least) continue;
    least = cost;
    best = &method;
  }
  if (best == nullptr) return nullptr;
  return std::make_unique<WinogradConvolution>(work, *best, kernels, context.scratch);
}

}  // namespace tutti::detail::cpu
