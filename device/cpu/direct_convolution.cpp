// Direct convolution, for small layers. A few images are copied into a padded buffer, and an
// IndirectMatmul reads their windows there through tables of offsets, so no window is copied.
//
// The vectors run along the channels of the result. Where those are too few to fill a vector,
// adjacent pixels are joined into one with more channels, and a window wide enough for them all.
//
// The image gradient of a strided convolution is done in phases. With a stride of s, the pixels of
// dx whose positions are equal modulo s are reached by the same taps, so each such set is an
// ordinary convolution of dy with those taps.
#include <algorithm>
#include <map>

#include "core/interruption.hpp"
#include "device/cpu/convolution.hpp"
#include "device/cpu/convolution_fixups.hpp"
#include "device/cpu/image_kernels.hpp"
#include "device/cpu/prefetcher.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;

constexpr int64_t most_weights = 96 << 10;  // The weights and a padded image should fit L2.
constexpr int64_t largest_image = 256 << 10;
constexpr int64_t largest_result = 4 << 20;
constexpr int64_t block_pixels = 256;  // Smaller images are taken several at a time.
// The pixels in one matmul. Few spread the prefetches evenly, but many weights need more pixels to
// pay for reading them.
constexpr int64_t least_matmul_pixels = 48;
constexpr int64_t most_matmul_pixels = 120;

// One phase along one axis. Its position i gives the results from `first + i * step`, and reads the
// source at `i * source_step` plus each key of `taps`.
struct AxisPhase {
  int64_t first, step, count, source_step;
  std::map<int64_t, std::vector<int64_t>> taps;  // For each joined result, its tap there or -1.
};

// Describes, along one axis, how the result (y, or dx if `back`) is made from the source (x, or
// dy).
struct Axis {
  Axis(const work::WindowDim& s, bool back, int64_t joined)
      : sources(back ? s.out : s.in), results(back ? s.in : s.out), end(sources) {
    const int64_t count = back ? s.stride : 1;
    for (int64_t first = 0; first < std::min(count, results); ++first) {
      const int64_t step = count * joined;
      AxisPhase& phase = phases.emplace_back(AxisPhase{
          first, step, divide_up(results - first, step), joined * (back ? 1 : s.stride), {}});
      for (int64_t i = 0; i < joined * s.taps; ++i) {
        const int64_t result = first + i / s.taps;
        const int64_t reach = i % s.taps * s.dilation - s.padding;
        if (back && (result - reach) % s.stride != 0) continue;
        const int64_t source = back ? (result - reach) / s.stride : result * s.stride + reach;
        phase.taps.try_emplace(source, joined, -1).first->second[i / s.taps] = i % s.taps;
        begin = std::min(begin, source);
        end = std::max(end, source + (phase.count - 1) * phase.source_step + 1);
      }
    }
  }
  int64_t padded() const { return end - begin; }

  int64_t sources, results;
  int64_t begin = 0, end;  // Of the sources, with their padding.
  std::vector<AxisPhase> phases;
};

// Chooses how many pixels to join. Joining j pixels widens the window to taps + (j - 1) * stride,
// and gives j results in ceil(j * channels / lanes) vectors. The cost is multiply-adds for each
// result.
int64_t pixels_to_join(const work::Convolution& w, int64_t lanes) {
  const bool back = w.pass == Pass::image_gradient;
  const work::WindowDim& s = w.width;
  if (s.dilation != 1 || s.stride >= s.taps || (back && s.stride != 1)) return 1;
  const auto cost = [&](int64_t joined) {
    const int64_t vectors = divide_up(joined * (back ? w.channels : w.filters), lanes);
    return static_cast<double>(vectors * (s.taps + (joined - 1) * s.stride)) / joined;
  };
  int64_t best = 1;
  for (int64_t joined = 2; joined <= lanes; ++joined) {
    if ((back ? s.in : s.out) % joined == 0 && cost(joined) < cost(best)) best = joined;
  }
  return best;
}

struct Geometry {
  Geometry(const work::Convolution& w, int64_t lanes)
      : back(w.pass == Pass::image_gradient),
        joined(pixels_to_join(w, lanes)),
        down(w.height, back, 1),
        across(w.width, back, joined),
        inputs(back ? w.filters : w.channels),
        outputs(back ? w.channels : w.filters),
        columns(joined * outputs),
        padded_columns(divide_up(columns, lanes) * lanes) {}

  int64_t source_size() const { return down.sources * across.sources * inputs; }
  int64_t padded_size() const { return down.padded() * across.padded() * inputs; }
  int64_t result_size() const { return down.results * across.results * outputs; }

  bool back;
  int64_t joined;
  Axis down, across;
  int64_t inputs, outputs;  // Channels.
  int64_t columns, padded_columns;
};

// The tables of one phase, for a block of images.
struct Phase {
  OffsetTable windows, results;  // For each pixel.
  OffsetTable taps;              // For each row of the weight matrix, from the start of a window.
  int64_t run;                   // This many consecutive taps are adjacent in memory.
  int64_t first_weight;
};

class DirectConvolution final : public Launch {
 public:
  DirectConvolution(const work::Convolution& work, Geometry geometry, const ImageKernels& kernels,
                    Scratch& scratch)
      : w_(work), g_(std::move(geometry)), kernels_(kernels), scratch_(scratch) {
    const int64_t pixels = g_.down.phases[0].count * g_.across.phases[0].count;
    const int64_t fitting = largest_image / std::max(g_.padded_size(), g_.result_size());
    block_ = std::clamp<int64_t>(std::min(block_pixels / pixels, fitting), 1, work.batch);
    for (const AxisPhase& down : g_.down.phases) {
      for (const AxisPhase& across : g_.across.phases) add_phase(down, across);
    }
    const int64_t unit = work.pass == Pass::weight_gradient ? g_.across.phases[0].count : 1;
    matmul_pixels_ =
        divide_up(std::clamp(phases_[0].taps.size() / 2, least_matmul_pixels, most_matmul_pixels),
                  unit) *
        unit;
    weight_rows_ = OffsetTable(phases_[0].taps.size(), g_.padded_columns);
    const int64_t copy_of_dy = is_ragged() ? block_ * g_.result_size() + kernels.lanes : 0;
    scratch.reserve((weight_indices_.size() + block_ * g_.padded_size() + copy_of_dy) *
                    sizeof(float));
  }

  void run(Buffers io) override {
    const auto* images = static_cast<const float*>(io[0]);
    const auto* second = static_cast<const float*>(io[1]);
    auto* result = static_cast<float*>(io[2]);
    const bool sums = w_.pass == Pass::weight_gradient;
    if (!sums) pack_weights(second);
    std::fill_n(padded(), block_ * g_.padded_size(), 0);
    for (int64_t first = 0; first < w_.batch; first += block_) {
      interruption_point();
      const int64_t count = std::min(block_, w_.batch - first);
      pad(images + first * g_.source_size(), count);
      prefetchers_ = {block_after(first, images, g_.source_size()),
                      block_after(first, sums ? second : result, g_.result_size())};
      if (sums) {
        sum_weights(second + first * g_.result_size(), count, first > 0);
      } else {
        correlate(result + first * g_.result_size(), count);
      }
    }
    if (sums) return unpack_weights(result);
    // A joined pixel has zero weights for its neighbours' taps, which make NaN of their infinities.
    const int checked = g_.source_size() < g_.result_size() ? 0 : 2;
    if (g_.joined > 1 && !is_finite(w_, io, checked)) recompute_non_finite(w_, io);
  }

 private:
  void add_phase(const AxisPhase& down, const AxisPhase& across) {
    const int64_t run = g_.inputs * (w_.width.dilation == 1 ? std::ssize(across.taps) : 1);
    Phase& phase = phases_.emplace_back(Phase{{}, {}, {}, run, std::ssize(weight_indices_)});
    const int64_t line = g_.across.padded() * g_.inputs;
    for (int64_t n = 0; n < block_; ++n) {
      for (int64_t i = 0; i < down.count; ++i) {
        const int64_t row = n * g_.down.results + down.first + i * down.step;
        for (int64_t j = 0; j < across.count; ++j) {
          phase.windows.push_back(n * g_.padded_size() + i * down.source_step * line +
                                  j * across.source_step * g_.inputs);
          phase.results.push_back((row * g_.across.results + across.first + j * across.step) *
                                  g_.outputs);
        }
      }
    }
    for (const auto& [i, row_tap] : down.taps) {
      for (const auto& [j, column_taps] : across.taps) {
        for (int64_t c = 0; c < g_.inputs; ++c) {
          phase.taps.push_back((i - g_.down.begin) * line + (j - g_.across.begin) * g_.inputs + c);
          add_weight_row(c, row_tap[0], column_taps);
        }
      }
    }
  }

  void add_weight_row(int64_t input, int64_t row_tap, const std::vector<int64_t>& column_taps) {
    for (const int64_t column_tap : column_taps) {
      for (int64_t output = 0; output < g_.outputs; ++output) {
        const int64_t filter =
            g_.back ? input * w_.channels + output : output * w_.channels + input;
        const int64_t weight = (filter * w_.height.taps + row_tap) * w_.width.taps + column_tap;
        weight_indices_.push_back(column_tap < 0 ? -1 : static_cast<std::int32_t>(weight));
      }
    }
    weight_indices_.insert(weight_indices_.end(), g_.padded_columns - g_.columns, -1);
  }

  float* matrix() const { return scratch_.data<float>(); }
  float* padded() const { return matrix() + weight_indices_.size(); }
  // Whether the rows of the result end within a vector.
  bool is_ragged() const { return g_.columns != g_.padded_columns; }

  void pack_weights(const float* weights) {
    std::ranges::transform(weight_indices_, matrix(),
                           [&](std::int32_t source) { return source < 0 ? 0 : weights[source]; });
  }

  void unpack_weights(float* weights) {
    std::fill_n(weights, w_.filters * w_.channels * w_.height.taps * w_.width.taps, 0);
    for (const float* sum = matrix(); const std::int32_t source : weight_indices_) {
      if (source >= 0) weights[source] += *sum;
      ++sum;
    }
  }

  void pad(const float* images, int64_t count) {
    const int64_t line = g_.across.sources * g_.inputs;
    for (int64_t n = 0; n < count; ++n) {
      for (int64_t i = 0; i < g_.down.sources; ++i, images += line) {
        const int64_t row = n * g_.down.padded() + i - g_.down.begin;
        std::copy_n(images, line,
                    padded() + (row * g_.across.padded() - g_.across.begin) * g_.inputs);
      }
    }
  }

  Prefetcher block_after(int64_t first, const float* images, int64_t image_size) const {
    if (block_ * image_size > largest_image / 2) return {};  // It would not stay in the cache.
    const int64_t next = std::min(first + block_, w_.batch);
    const int64_t calls =
        divide_up(phases_[0].windows.size(), matmul_pixels_) * std::ssize(phases_);
    return {images + next * image_size, std::min(block_, w_.batch - next) * image_size, 1, 0,
            calls};
  }

  void matmul(const IndirectMatmul& args) {
    for (Prefetcher& prefetcher : prefetchers_) prefetcher.prefetch_next();
    kernels_.matmul(args);
  }

  void correlate(float* results, int64_t count) {
    for (const Phase& phase : phases_) {
      const int64_t pixels = phase.windows.size() / block_ * count;
      for (int64_t first = 0; first < pixels; first += matmul_pixels_) {
        matmul({std::min(matmul_pixels_, pixels - first), phase.taps.size(), g_.columns, padded(),
                phase.windows.data() + first, phase.taps.data(), phase.run, 1,
                matrix() + phase.first_weight, g_.padded_columns, results,
                phase.results.data() + first, false});
      }
    }
  }

  void sum_weights(const float* dy, int64_t count, bool accumulate) {
    if (is_ragged()) {  // The last vector of dy would reach beyond its buffer.
      float* copy = padded() + block_ * g_.padded_size();
      std::fill_n(std::copy_n(dy, count * g_.result_size(), copy), kernels_.lanes, 0);
      dy = copy;
    }
    const Phase& phase = phases_[0];
    const int64_t pixels = phase.windows.size() / block_ * count;
    const AxisPhase& line = g_.across.phases[0];
    for (int64_t first = 0; first < pixels; first += matmul_pixels_) {
      matmul({phase.taps.size(), std::min(matmul_pixels_, pixels - first), g_.padded_columns,
              padded(), phase.taps.data(), phase.windows.data() + first, line.count,
              line.source_step * g_.inputs, dy + first * g_.columns, g_.columns, matrix(),
              weight_rows_.data(), accumulate || first > 0});
    }
  }

  work::Convolution w_;
  Geometry g_;
  const ImageKernels& kernels_;
  Scratch& scratch_;
  int64_t block_;          // The images that are padded together.
  int64_t matmul_pixels_;  // For the weight gradient, this is a whole number of lines.
  std::vector<Phase> phases_;
  // For each element of the phases' weight matrices, which of the user's weights it is, or -1.
  std::vector<std::int32_t> weight_indices_;
  OffsetTable weight_rows_;
  std::array<Prefetcher, 2> prefetchers_;
};

// Whether the layer fits the caches, and its offsets fit an OffsetTable.
bool is_small(const work::Convolution& w) {
  const auto extent = [](const work::WindowDim& s) {
    return static_cast<double>(s.in + 2 * s.padding + s.taps * s.dilation);
  };
  const double pixels = extent(w.height) * extent(w.width);
  const double weights = static_cast<double>(w.filters) * w.channels * w.height.taps * w.width.taps;
  const bool back = w.pass == Pass::image_gradient;
  return weights <= most_weights && pixels * (back ? w.filters : w.channels) <= largest_image &&
         pixels * (back ? w.channels : w.filters) <= largest_result;
}

}  // namespace

std::unique_ptr<Launch> prepare_direct(const work::Convolution& work, Context& context) {
  if (work.groups != 1 || !is_small(work)) return nullptr;
  const ImageKernels& kernels = best_image_kernels();
  return std::make_unique<DirectConvolution>(work, Geometry(work, kernels.lanes), kernels,
                                             context.scratch);
}

}  // namespace tutti::detail::cpu
