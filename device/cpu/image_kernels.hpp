// The vectorised inner loops of f32 convolution and pooling. Like kernels.hpp, this is a table of
// function pointers for each instruction set. Images are channels-last, and all strides and offsets
// count floats.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace tutti::detail::cpu {

// The offsets at which the rows or the columns of a matrix start.
class OffsetTable {
 public:
  static constexpr std::int64_t slack = 8;  // A kernel may read this many beyond the last.

  OffsetTable() : values_(slack) {}
  OffsetTable(std::int64_t count, std::int64_t stride) : OffsetTable() {
    for (std::int64_t i = 0; i < count; ++i) push_back(i * stride);
  }
  void push_back(std::int64_t offset) {
    values_[size()] = static_cast<std::int32_t>(offset);
    values_.push_back(0);
  }
  std::int64_t size() const { return std::ssize(values_) - slack; }
  const std::int32_t* data() const { return values_.data(); }

 private:
  std::vector<std::int32_t> values_;
};

// A matmul that finds its operands through tables, as in XNNPACK's indirect convolution:
//   out[out_rows[i] + j] = the sum over k of a[a_rows[i] + a_columns[k]] * b[k * b_stride + j]
// The windows of an image are then a matrix without being copied. Rows of b are read in whole
// vectors.
struct IndirectMatmul {
  std::int64_t rows, depth, columns;
  const float* a;
  const std::int32_t* a_rows;
  const std::int32_t* a_columns;
  std::int64_t run, a_step;  // The columns of a come in runs, within which they are evenly spaced.
  const float* b;
  std::int64_t b_stride;
  float* out;
  const std::int32_t* out_rows;
  bool accumulate;  // If set, the result is added to `out`.
};

// Some channels of consecutive tiles. Tiles are counted row by row through the whole batch, and the
// first of an image starts `top` and `left` pixels outside it.
struct Tiles {
  std::int64_t height, width, pixel_stride;  // Of an image.
  std::int64_t top, left;
  std::int64_t down, across;  // The tiles of an image.
  std::int64_t first, count, channels;
};

// A block of square filters, one for each pair of an input and an output channel.
struct Filters {
  std::int64_t inputs, outputs;
  std::int64_t input_stride, output_stride;
  bool flipped;  // The taps are reversed along both axes.
};

// Transformed tiles or filters: one matrix for each point of the transform. A row belongs to a
// tile, or to an input channel of the filters. Its columns are channels, padded to whole vectors.
struct WinogradMatrices {
  float* data;
  std::int64_t point_stride, row_stride;
};

// The transforms of Winograd's F(tile x tile, taps x taps). Each `from_` fills the matrices, and
// each `to_` turns them into results, and returns whether all the results are finite.
struct Winograd {
  std::int64_t tile, taps;
  void (*from_inputs)(const float* images, const Tiles& tiles, const WinogradMatrices& to);
  void (*from_outputs)(const float* images, const Tiles& tiles, const WinogradMatrices& to);
  bool (*to_outputs)(float* images, const Tiles& tiles, const WinogradMatrices& from);
  void (*from_filters)(const float* weights, const Filters& filters, const WinogradMatrices& to);
  bool (*to_filters)(float* weights, const Filters& filters, const WinogradMatrices& from,
                     bool accumulate);

  std::int64_t side() const { return tile + taps - 1; }
  std::int64_t points() const { return side() * side(); }
};

// Pooling over 2x2 windows that tile two lines of x, giving one line of y.
struct Pool2x2 {
  std::int64_t windows, channels, line_stride;
  bool fused_relu;
};
struct Pool2x2Kernels {
  void (*max)(const Pool2x2& line, const float* x, float* y);
  void (*max_gradient)(const Pool2x2& line, const float* x, const float* dy, float* dx);
  void (*average)(const Pool2x2& line, const float* x, float* y);
  void (*average_gradient)(const Pool2x2& line, const float* x, const float* dy, float* dx);
};

// One line of a depthwise convolution, in f32 or in bf16. There are at least `lanes` channels.
struct DepthwiseLine {
  // A pixel of the other image, and its weights. Both offsets are summed over the two axes.
  struct Tap {
    std::int64_t pixel, weights;
  };
  using Taps = std::span<const Tap>;

  std::int64_t channels;
  Taps down;                     // Of the line.
  std::span<const Taps> across;  // Of each of its pixels.
};
// For one tap, the pixels of a line of dy and those of x that they meet.
struct DepthwisePairs {
  std::int64_t channels, count, x_stride;
};
struct DepthwiseKernels {
  // Each pixel of `line` gets the sum over its taps. The weights are [taps, channels].
  void (*gather)(const DepthwiseLine& shape, const void* image, const float* weights, void* line);
  // Adds the products to `sums`, which has one entry for each channel.
  void (*correlate)(const DepthwisePairs& shape, const void* x, const void* dy, float* sums);
};

struct ImageKernels {
  std::int64_t lanes;
  void (*matmul)(const IndirectMatmul& args);
  std::array<Winograd, 3> winograd;
  Pool2x2Kernels pool2x2;
  DepthwiseKernels depthwise_f32, depthwise_bf16;
};

// The kernels for the widest vectors that this processor has.
const ImageKernels& best_image_kernels();

}  // namespace tutti::detail::cpu
