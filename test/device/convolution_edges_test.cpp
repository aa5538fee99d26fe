// Where a convolution is exactly zero, infinite or NaN, every kernel agrees with the reference.
#include <algorithm>
#include <cmath>
#include <random>

#include "test/device/widths.hpp"

namespace tutti::test {
namespace {

using detail::work::Convolution;
using std::int64_t;
using Values = std::vector<float>;

struct EdgeLayer {
  int64_t batch, channels, filters, groups, side, taps, stride, padding;
};

// Layers that reach Winograd's three methods, the direct kernel with and without joined pixels, and
// the others.
constexpr EdgeLayer edge_layers[] = {
    {3, 32, 32, 1, 12, 3, 1, 1}, {24, 32, 33, 1, 2, 3, 1, 1},  {2, 17, 32, 1, 12, 5, 1, 2},
    {3, 32, 32, 1, 10, 3, 1, 0}, {3, 32, 32, 1, 10, 3, 1, 2},  {2, 1, 1, 1, 16, 3, 1, 1},
    {2, 1, 6, 1, 28, 5, 1, 0},   {2, 3, 16, 1, 8, 3, 1, 1},    {2, 8, 16, 1, 9, 3, 2, 1},
    {2, 8, 8, 2, 7, 3, 1, 1},    {1, 110, 112, 1, 4, 3, 2, 1}, {2, 4, 8, 1, 6, 1, 2, 1}};

char kind_of(float value) {
  if (std::isinf(value)) return value > 0 ? '+' : '-';
  return std::isnan(value) ? 'n' : value == 0 ? '0' : 'f';
}

std::string kinds(detail::Device& device, const Convolution& work, Values a, Values b,
                  std::size_t count) {
  Values results(count, 1);
  device.enter();
  device.prepare(work)->run(std::array<void*, 3>{a.data(), b.data(), results.data()});
  device.leave();
  std::string found(count, ' ');
  std::ranges::transform(results, found.begin(), kind_of);
  return found;
}

// Positive, so that no sum is zero by chance.
struct Operands {
  Operands(const EdgeLayer& l, int64_t out, int trouble)
      : x(images(l.batch, l.side, l.channels)),
        w(noise(l.filters * l.channels / l.groups * l.taps * l.taps)),
        dy(images(l.batch, out, l.filters)) {
    const std::array spoilt{&x, &w, &dy};
    if (trouble < 3) {
      for (const float value : {INFINITY, NAN})
        (*spoilt[trouble])[random() % spoilt[trouble]->size()] = value;
    } else if (trouble == 3) {  // Each filter copies one channel, and the channels have holes.
      for (std::size_t i = 0; i < w.size(); ++i) w[i] *= i % (w.size() / l.filters) == 0 ? 1 : 0;
      for (std::size_t i = 0; i < x.size(); ++i) x[i] *= i % 5 == 0 ? 0 : 1;
    } else if (trouble ==
               4) {  // A mask on the last taps; one channel is black but for its last row.
      const int64_t taps = l.taps * l.taps;
      for (int64_t i = 0; i < std::ssize(w); ++i) w[i] *= i % taps > taps / 2 ? 0 : 1;
      for (int64_t pixel = 0; pixel < l.batch * l.side * l.side; ++pixel)
        x[pixel * l.channels] *= pixel / l.side % l.side == l.side - 1 ? 1 : 0;
    }
  }

  Values noise(int64_t count) {
    Values values(count);
    for (float& value : values) value = static_cast<float>(random() % 1000 + 100) / 1000;
    return values;
  }
  // Black but for a patch at the lower right.
  Values images(int64_t batch, int64_t side, int64_t channels) {
    Values values = noise(batch * side * side * channels);
    for (int64_t pixel = 0; pixel < batch * side * side; ++pixel) {
      if (std::min(pixel % side, pixel / side % side) < side / 2)
        std::fill_n(&values[pixel * channels], channels, 0);
    }
    return values;
  }

  std::mt19937 random{3};
  Values x, w, dy;
};

}  // namespace

TEST_CASE("zero windows give zero, and an infinity or a NaN reaches only its own windows") {
  const auto reference = detail::open_reference_device();
  for (const EdgeLayer& l : edge_layers) {
    const int64_t out = (l.side + 2 * l.padding - l.taps) / l.stride + 1;
    const detail::work::WindowDim along{l.side, out, l.taps, l.stride, l.padding, 1};
    for (int turn = 0; turn < 18; ++turn) {
      const Operands o(l, out, turn / 3);
      const int pass = turn % 3;
      const Convolution work{static_cast<Convolution::Pass>(pass),
                             DType::f32,
                             l.batch,
                             l.channels,
                             l.filters,
                             l.groups,
                             along,
                             along};
      const auto on = [&](detail::Device& device) {
        return kinds(device, work, pass == 1 ? o.dy : o.x, pass == 2 ? o.dy : o.w,
                     std::array{&o.dy, &o.x, &o.w}[pass]->size());
      };
      const std::string want = on(*reference);
      INFO("layer ", &l - edge_layers, ", pass ", pass, ", trouble ", turn / 3);
      at_every_width([&](detail::Device& device) { CHECK((on(device) == want)); });
    }
  }
}

}  // namespace tutti::test
