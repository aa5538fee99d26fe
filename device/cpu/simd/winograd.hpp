// Part of image_kernels.cpp: applies the transforms of toom_cook.hpp to tiles and filters along
// both axes, one vector of channels at a time.

// Returns `at`, and advances it by `stride`.
template <class T>
HWY_INLINE T* take_step(T*& at, int64_t stride) {
  return std::exchange(at, opaque(at + stride));
}

// Iterates over tiles of `side` x `side` pixels, whose corners are `step` pixels apart.
template <int side>
class TileIterator {
 public:
  TileIterator(const Tiles& tiles, int step)
      : t_(tiles),
        step_(step),
        image_(tiles.first / tiles.across / tiles.down),
        row_(tiles.first / tiles.across % tiles.down),
        column_(tiles.first % tiles.across) {}

  HWY_INLINE void advance() {
    if (++column_ < t_.across) return;
    column_ = 0;
    if (++row_ < t_.down) return;
    row_ = 0;
    ++image_;
  }

  // The offset of the tile's corner, which may lie outside the image.
  HWY_INLINE int64_t offset() const {
    return ((image_ * t_.height + top()) * t_.width + left()) * t_.pixel_stride;
  }

  // Bit 8 * i + j is set if the pixel in row i and column j lies in the image.
  HWY_INLINE std::uint64_t inside() const {
    const auto below = [](int64_t end, int bits) {
      return end <= 0 ? 0 : ~std::uint64_t{0} >> (64 - bits * std::min<int64_t>(end, side));
    };
    const std::uint64_t rows = below(t_.height - top(), 8) & ~below(-top(), 8);
    const std::uint64_t columns = below(t_.width - left(), 1) & ~below(-left(), 1);
    return opaque(rows & columns * 0x0101010101010101);
  }

 private:
  int64_t top() const { return row_ * step_ - t_.top; }
  int64_t left() const { return column_ * step_ - t_.left; }

  Tiles t_;
  int64_t step_, image_, row_, column_;
};

constexpr bool has_pixel(std::uint64_t inside, int i, int j) { return inside >> (8 * i + j) & 1; }

// transform_square stores column by column and loads row by row, and both step through the points
// in memory order. So the `to_` functions load the transpose, and swap the indices of what they
// store.
template <class Transform, int step>
void from_tiles(const float* images, const Tiles& tiles, const WinogradMatrices& matrices) {
  const auto [data, point_stride, row_stride] = matrices;
  const int64_t pixel_stride = tiles.pixel_stride;
  const int64_t to_next_line = (tiles.width - Transform::ins + 1) * pixel_stride;
  TileIterator<Transform::ins> walk(tiles, step);
  for (int64_t t = 0; t < tiles.count; ++t, walk.advance()) {
    for (int64_t c = 0; c < tiles.channels; c += lanes) {
      const PartialVector part(tiles.channels - c);
      const std::uint64_t inside = walk.inside();
      const float* from = images + walk.offset() + c;
      float* to = data + t * row_stride + c;
      transform_square<Transform>(
          [&](int i, int j) HWY_ATTR {
            const float* at = take_step(from, j + 1 < Transform::ins ? pixel_stride : to_next_line);
            return HWY_LIKELY(has_pixel(inside, i, j)) ? part.load(at) : hn::Zero(d);
          },
          [&](int, int, Floats value)
              HWY_ATTR { hn::Store(value, d, take_step(to, point_stride)); });
    }
  }
}

template <int tile, int side>
bool to_tiles(float* images, const Tiles& tiles, const WinogradMatrices& matrices) {
  const auto [data, point_stride, row_stride] = matrices;
  const int64_t pixel_stride = tiles.pixel_stride;
  const int64_t to_next_line = (tiles.width - tile + 1) * pixel_stride;
  TileIterator<tile> walk(tiles, tile);
  FiniteCheck check;
  for (int64_t t = 0; t < tiles.count; ++t, walk.advance()) {
    for (int64_t c = 0; c < tiles.channels; c += lanes) {
      const PartialVector part(tiles.channels - c);
      const std::uint64_t inside = walk.inside();
      const float* from = data + t * row_stride + c;
      float* to = images + walk.offset() + c;
      transform_square<EvaluateTransposed<tile, side>>(
          [&](int, int) HWY_ATTR { return hn::Load(d, take_step(from, point_stride)); },
          [&](int j, int i, Floats value) HWY_ATTR {
            float* at = take_step(to, j + 1 < tile ? pixel_stride : to_next_line);
            check.see(value);
            if (HWY_LIKELY(has_pixel(inside, i, j))) part.store(value, at);
          });
    }
  }
  return check.passed();
}

// The taps of up to `lanes` filters, one filter in each lane.
template <int taps>
struct TapVectors {
  static constexpr int count = taps * taps;

  HWY_INLINE void read(const float* weights, int64_t stride, int64_t filters, int64_t prefetch) {
    for (int first = 0; first < count; first += lanes) {
      const PartialVector part(count - first);
      const float* from = weights + first;
      Floats square[lanes];
      HWY_UNROLL(16)
      for (int f = 0; f < lanes; ++f) {
        __builtin_prefetch(from + prefetch);
        square[f] = HWY_LIKELY(f < filters) ? part.load(take_step(from, stride)) : hn::Zero(d);
      }
      transpose(square);
      HWY_UNROLL(16)
      for (int t = 0; t < lanes; ++t) values[first + t] = square[t];
    }
  }

  HWY_INLINE void write(float* weights, int64_t stride, int64_t filters, int64_t prefetch,
                        bool accumulate) const {
    for (int first = 0; first < count; first += lanes) {
      const PartialVector part(count - first);
      Floats square[lanes];
      HWY_UNROLL(16)
      for (int t = 0; t < lanes; ++t) square[t] = values[std::min(first + t, count - 1)];
      transpose(square);
      float* to = weights + first;
      HWY_UNROLL(16)
      for (int f = 0; f < lanes; ++f) {
        if (f >= filters) break;
        __builtin_prefetch(to + prefetch);
        part.store(accumulate ? square[f] + part.load(to) : square[f], to);
        take_step(to, stride);
      }
    }
  }

  Floats values[(count + lanes - 1) / lanes * lanes];
};

template <int side>
HWY_INLINE Floats scaled(int i, int j, Floats value) {
  return times(points<side>.scales[i] * points<side>.scales[j], value);
}

template <int taps, int side>
void from_filters(const float* weights, const Filters& filters, const WinogradMatrices& matrices) {
  const auto [inputs, outputs, input_stride, output_stride, flipped] = filters;
  const auto [data, point_stride, row_stride] = matrices;
  for (int64_t f = 0; f < outputs; f += lanes) {
    for (int64_t c = 0; c < inputs; ++c) {
      TapVectors<taps> g;
      g.read(weights + c * input_stride + f * output_stride, output_stride, outputs - f,
             3 * input_stride);
      const Floats* from = g.values + (flipped ? g.count - 1 : 0);
      float* to = data + c * row_stride + f;
      transform_square<Evaluate<taps, side>>(
          [&](int, int) HWY_ATTR { return *take_step(from, flipped ? -1 : 1); },
          [&](int i, int j, Floats value)
              HWY_ATTR { hn::Store(scaled<side>(i, j, value), d, take_step(to, point_stride)); });
    }
  }
}

// Transforms back to a weight gradient. It ignores `flipped`.
//
// After a relu, many entries of the gradient have only zeros as terms. Here such an entry is a sum
// of terms that cancel, so it comes out as rounding noise, on which Adam would take a full step.
// Each rounding is at most 2^-24 of the sum of the terms' magnitudes, which the first transform
// computes. An entry that is smaller than 32 such roundings becomes zero.
template <int taps, int side>
bool to_filters(float* weights, const Filters& filters, const WinogradMatrices& matrices,
                bool accumulate) {
  constexpr double noise = 32 * 0x1p-24;  // The largest noise measured was under half of this.
  FiniteCheck check;
  const auto [inputs, outputs, input_stride, output_stride, flipped] = filters;
  const auto [data, point_stride, row_stride] = matrices;
  for (int64_t f = 0; f < outputs; f += lanes) {
    for (int64_t c = 0; c < inputs; ++c) {
      TapVectors<taps> g;
      const float* from = data + c * row_stride + f;
      transform_square<EvaluateTransposed<taps, side, true>>(
          [&](int i, int j) HWY_ATTR {
            return hn::Abs(scaled<side>(i, j, hn::Load(d, take_step(from, point_stride))));
          },
          [&](int j, int i, Floats bound)
              HWY_ATTR { g.values[i * taps + j] = times(noise, bound); });
      from = data + c * row_stride + f;
      transform_square<EvaluateTransposed<taps, side>>(
          [&](int i, int j)
              HWY_ATTR { return scaled<side>(i, j, hn::Load(d, take_step(from, point_stride))); },
          [&](int j, int i, Floats value) HWY_ATTR {
            Floats& tap = g.values[i * taps + j];
            tap = hn::IfThenZeroElse(hn::Abs(value) < tap, value);
            check.see(value);
          });
      g.write(weights + c * input_stride + f * output_stride, output_stride, outputs - f,
              3 * input_stride, accumulate);
    }
  }
  return check.passed();
}

template <int tile, int taps, int side = tile + taps - 1>
constexpr Winograd winograd{.tile = tile,
                            .taps = taps,
                            .from_inputs = from_tiles<InterpolateTransposed<side>, tile>,
                            .from_outputs = from_tiles<Evaluate<tile, side>, tile>,
                            .to_outputs = to_tiles<tile, side>,
                            .from_filters = from_filters<taps, side>,
                            .to_filters = to_filters<taps, side>};
