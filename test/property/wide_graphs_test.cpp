// Random f32 graphs that are wide enough for the tuned kernels, on data with zeros, ties,
// infinities and NaN, against the reference device.
#include "test/property/cases.hpp"

namespace tutti::test {
namespace {

// Multiples of 1/4 in [-1, 1], of which many are zero. Their sums and products are exact in f32.
Array coarse_array(const Shape& shape, Dice& dice) {
  Array values = zeros<float>(shape);
  for (float& value : values.values<float>())
    value = dice.one_in(3) ? 0 : static_cast<float>(dice.between(-4, 4)) / 4;
  return values;
}

// Ops that jump get only exact values, so that rounding cannot decide a tie.
struct WideProgram {
  explicit WideProgram(std::uint64_t seed) : dice(seed) {
    for (int left = dice.between(1, 3); left > 0; --left) values.push_back(exact_op());
    for (int left = dice.between(1, 4); left > 0; --left) values.push_back(smooth_op());
  }

  Expr as_images(const Expr& a) const { return reshape(a, {rows, channels, side, side}); }
  Expr as_rows(const Expr& a) const { return reshape(a, {rows, width}); }

  Expr exact_op() {
    const Expr a = dice.among(values);
    switch (dice.between(0, 7)) {
      case 0: return relu(as_rows(matmul(reshape(x, {rows, side * side, channels}), w)) + bias);
      case 1: return maximum(a, dice.among(values));
      case 2: return a - max(a, 1, true);
      case 3: return clip(a, min(x, 0), 0.5);
      case 4: return as_rows(max_pool2d(as_images(a), 3, {.stride = 1, .padding = 1}));
      case 5: return sort(a, 1, dice.one_in(2));
      case 6: return as_rows(triu(roll(flip(as_images(a), 1), 1, 3)));
      default: return where(a > bias, abs(a), x);
    }
  }

  Expr smooth_op() {
    const Expr a = dice.one_in(2) ? values.back() : dice.among(values);
    switch (dice.between(0, 7)) {
      case 0: return tanh(a) * sigmoid(dice.among(values));
      case 1: return as_rows(conv2d(as_images(a), filters, {.padding = 1})) / channels;
      case 2: return as_rows(avg_pool2d(as_images(a), 3, {.stride = 1, .padding = 1}));
      case 3: return as_rows(log_softmax(reshape(a, {rows, side * side, channels}), 2));
      case 4: return as_rows(matmul(w, reshape(a, {rows, channels, side * side}))) / channels;
      case 5: return (a - mean(a, 0)) * bias;
      case 6: return gelu(a) + cumsum(a, 1) / width;
      default:
        return as_rows(
            transpose(recurrence(transpose(reshape(a, {rows, side * side, channels}), {1, 0, 2}),
                                 w / channels, Cell::tanh),
                      {1, 0, 2}));
    }
  }

  Dice dice;
  std::int64_t channels = dice.among(Shape{1, 3, 16, 17, 32, 40});
  std::int64_t side = dice.between(2, 8);
  std::int64_t width = channels * side * side;
  Expr x = input<float>("x", {rows, width});
  Shared w = shared("w", coarse_array({channels, channels}, dice));
  Shared bias = shared("bias", coarse_array({width}, dice));
  Shared filters = shared("filters", coarse_array({channels, channels, 3, 3}, dice));
  std::vector<Expr> values{x};
};

// Finite values may differ by rounding, which goes by the largest of them. Others may not differ.
bool agree(const Array& got, const Array& want) {
  double largest = 0;
  for (const double value : doubles(want))
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return std::ranges::equal(doubles(got), doubles(want), [&](double a, double b) {
    return near({a}, {b}, 0) || std::abs(a - b) <= 1e-4 * (1 + largest);
  });
}

}  // namespace

TEST_CASE(
    "wide f32 graphs give the reference's answer, also with zeros, ties, infinities and NaN") {
  Team reference = tutti::fork({.workers = 1, .device = DeviceKind::reference});
  std::array teams{team_of(1), team_of(3)};
  for (int seed = 0; seed < case_count(150, 3); ++seed) {
    const WideProgram p(seed);
    Dice dice(~seed);
    Array xs = coarse_array({dice.between(1, 9), p.width}, dice);
    const auto values = xs.values<float>();
    std::fill_n(values.begin(), dice.between(0, static_cast<int>(xs.size() / 2)), 0);
    for (int left = dice.one_in(2) ? 0 : dice.between(1, 3); left > 0; --left)
      values[dice.between(0, static_cast<int>(xs.size() - 1))] =
          dice.among(std::array{INFINITY, -INFINITY, NAN});

    const Expr y = p.values.back();
    std::vector<Expr> outputs = grad(mean(sum(y * p.bias, 1)), {p.x, p.w, p.bias, p.filters});
    outputs.push_back(y);
    const FunctionSpec spec{.inputs = {p.x}, .outputs = {outputs.begin(), outputs.end()}};
    const std::vector<Array> want = reference.function(spec)({xs});
    INFO("seed ", seed, '\n', y);
    for (Team& team : teams) {
      const std::vector<Array> got = team.function(spec)({xs});
      for (std::size_t i = 0; i < want.size(); ++i)
        CHECK_MESSAGE(agree(got[i], want[i]), "output ", i);
    }
  }
}

}  // namespace tutti::test
