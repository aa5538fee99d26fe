// Convolutions large enough to be cut into blocks, which the reference would take minutes over. A
// sample of each result is compared with plain sums in double.
#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "test/device/widths.hpp"

namespace tutti::test {
namespace {

using detail::work::Convolution;
using detail::work::WindowDim;
using std::int64_t;

struct ConvLayer {
  const char* name;
  int64_t batch, channels, filters, height, width, taps, stride, padding;
  double error;  // The largest allowed, over the root mean square of the result.
};

constexpr ConvLayer conv_layers[] = {
    {"several blocks, panels and chunks", 3, 67, 70, 11, 14, 3, 1, 1, 1e-5},
    {"filters too many to keep", 2, 135, 141, 4, 7, 3, 1, 1, 1e-5},
    {"the same, and several blocks", 15, 135, 141, 9, 9, 3, 1, 1, 1e-5},
    {"one small tile an image", 33, 100, 79, 2, 2, 3, 1, 1, 1e-5},
    {"3x3 without padding", 2, 32, 48, 14, 18, 3, 1, 0, 1e-5},
    {"3x3 with full padding", 2, 32, 32, 14, 10, 3, 1, 2, 1e-5},
    {"5x5", 3, 19, 35, 14, 15, 5, 1, 2, 5e-5},
    {"5x5 with full padding", 2, 32, 16, 8, 12, 5, 1, 4, 5e-5},
    {"5x5, narrow", 5, 6, 16, 14, 14, 5, 1, 2, 5e-5},
    {"joined pixels", 3, 1, 6, 28, 28, 5, 1, 2, 1e-5},
    {"a last block of fewer images", 19, 20, 37, 7, 8, 3, 2, 1, 1e-5},
    {"wide and strided", 2, 130, 140, 5, 6, 3, 2, 1, 1e-5},
};

class ConvOracle {
 public:
  explicit ConvOracle(const ConvLayer& l)
      : work_{{}, DType::f32,         l.batch,          l.channels, l.filters,
              1,  along(l, l.height), along(l, l.width)},
        buffers_{noise(l.batch * l.height * l.width * l.channels),
                 noise(l.filters * l.channels * l.taps * l.taps),
                 noise(l.batch * work_.height.out * work_.width.out * l.filters)} {
    for (int which = 0; which < 3; ++which) {
      const int64_t size = std::ssize(buffers_[which]);
      samples_[which] = {{0, 0}, {size - 1, 0}};
      for (int i = 0; i < 100; ++i) samples_[which].push_back({int64_t(random_() % size), 0});
    }
    for (Sample& s : samples_[x]) s.value = image_gradient(s.at);
    for (Sample& s : samples_[w]) s.value = weight_gradient(s.at);
    for (Sample& s : samples_[y]) s.value = forward(s.at);
  }

  // The largest error of a sample, over their root mean square. NaN if any result is missing.
  double error(detail::Device& device, Convolution::Pass pass) {
    using Pass = Convolution::Pass;
    const int made = pass == Pass::forward ? y : pass == Pass::image_gradient ? x : w;
    work_.pass = pass;
    const auto launch = device.prepare(work_);
    std::vector<float> result(buffers_[made].size(), NAN);
    const std::array<void*, 3> io{buffers_[made == x ? y : x].data(),
                                  buffers_[made == w ? y : w].data(), result.data()};
    for (int turn = 0; turn < 2; ++turn) launch->run(io);  // The first must leave nothing behind.
    if (std::ranges::any_of(result, [](float value) { return std::isnan(value); })) return NAN;
    double largest = 0;
    double squares = 0;
    for (const auto [at, value] : samples_[made]) {
      largest = std::max(largest, std::abs(result[at] - value));
      squares += value * value;
    }
    return largest / std::sqrt(squares / static_cast<double>(samples_[made].size()));
  }

 private:
  enum : std::uint8_t { x, w, y };
  struct Sample {
    int64_t at;
    double value;
  };

  static WindowDim along(const ConvLayer& l, int64_t in) {
    return {in, (in + 2 * l.padding - l.taps) / l.stride + 1, l.taps, l.stride, l.padding, 1};
  }
  std::vector<float> noise(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random_() % 2001) / 1000 - 1;
    return values;
  }

  int64_t taps() const { return work_.height.taps * work_.width.taps; }
  int64_t pixels() const { return work_.height.out * work_.width.out; }
  double weight(int64_t f, int64_t c, int64_t tap) const {
    return buffers_[w][(f * work_.channels + c) * taps() + tap];
  }
  // The pixel of x that a tap of a pixel of y reads, or -1 for padding.
  int64_t source(int64_t pixel, int64_t tap) const {
    const WindowDim& down = work_.height;
    const WindowDim& across = work_.width;
    const int64_t i =
        pixel % pixels() / across.out * down.stride + tap / across.taps - down.padding;
    const int64_t j = pixel % across.out * across.stride + tap % across.taps - across.padding;
    if (i < 0 || i >= down.in || j < 0 || j >= across.in) return -1;
    return (pixel / pixels() * down.in + i) * across.in + j;
  }
  double input(int64_t pixel, int64_t tap, int64_t c) const {
    const int64_t from = source(pixel, tap);
    return from < 0 ? 0 : buffers_[x][from * work_.channels + c];
  }

  double forward(int64_t at) const {
    double sum = 0;
    for (int64_t k = 0; k < work_.channels * taps(); ++k) {
      sum += input(at / work_.filters, k % taps(), k / taps()) *
             weight(at % work_.filters, k / taps(), k % taps());
    }
    return sum;
  }
  double image_gradient(int64_t at) const {
    const int64_t target = at / work_.channels;
    const int64_t first = target / (work_.height.in * work_.width.in) * pixels();
    double sum = 0;
    for (int64_t k = 0; k < pixels() * taps(); ++k) {
      const int64_t pixel = first + k / taps();
      if (source(pixel, k % taps()) != target) continue;
      for (int64_t f = 0; f < work_.filters; ++f) {
        sum += buffers_[y][pixel * work_.filters + f] * weight(f, at % work_.channels, k % taps());
      }
    }
    return sum;
  }
  double weight_gradient(int64_t at) const {
    double sum = 0;
    for (int64_t pixel = 0; pixel < work_.batch * pixels(); ++pixel) {
      sum += input(pixel, at % taps(), at / taps() % work_.channels) *
             buffers_[y][pixel * work_.filters + at / taps() / work_.channels];
    }
    return sum;
  }

  std::mt19937 random_{7};
  Convolution work_;
  std::array<std::vector<float>, 3> buffers_;
  std::array<std::vector<Sample>, 3> samples_;
};

}  // namespace

TEST_CASE("large convolutions match plain sums at every vector width") {
  for (const ConvLayer& layer : conv_layers) {
    ConvOracle oracle(layer);
    at_every_width([&](detail::Device& device) {
      device.enter();
      for (const int pass : {0, 1, 2}) {
        INFO(std::string(layer.name), ", pass ", pass);
        CHECK(oracle.error(device, static_cast<Convolution::Pass>(pass)) <= layer.error);
      }
      device.leave();
    });
  }
}

}  // namespace tutti::test
