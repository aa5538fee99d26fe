// Convolution and pooling in two dimensions.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using std::int64_t;

struct Windows {
  Shape shape(const Tensor& x, int64_t channels) const {
    const auto along = [](int64_t in, int64_t taps, int64_t stride, int64_t padding, int64_t gap) {
      return (in + 2 * padding - gap * (taps - 1) - 1) / stride + 1;
    };
    return {x.shape[0], channels,
            along(x.shape[2], size.height, o.stride.height, o.padding.height, o.dilation.height),
            along(x.shape[3], size.width, o.stride.width, o.padding.width, o.dilation.width)};
  }

  // What the result at `out` sees of one channel. Padding reads as `outside`.
  Line at(const Tensor& x, const Index& out, int64_t channel, double outside) const {
    Line values;
    for (int64_t i = 0; i < size.height; ++i) {
      for (int64_t j = 0; j < size.width; ++j) {
        const int64_t h = out[2] * o.stride.height - o.padding.height + i * o.dilation.height;
        const int64_t w = out[3] * o.stride.width - o.padding.width + j * o.dilation.width;
        const bool inside = h >= 0 && h < x.shape[2] && w >= 0 && w < x.shape[3];
        values.push_back(inside ? x[{out[0], channel, h, w}] : outside);
      }
    }
    return values;
  }

  Size2 size;
  ConvOptions o;
};

Tensor convolve(const Tensor& x, const Tensor& w, const ConvOptions& options) {
  const Windows windows{{w.shape[2], w.shape[3]}, options};
  const int64_t depth = w.shape[1];
  return tabulate(windows.shape(x, w.shape[0]), [&](const Index& out) {
    const int64_t group = out[1] / (w.shape[0] / options.groups);
    double total = 0;
    for (int64_t c = 0; c < depth; ++c) {
      const Line taps = windows.at(x, out, group * depth + c, 0);
      total = std::inner_product(taps.begin(), taps.end(),
                                 &w.data[(out[1] * depth + c) * taps.size()], total);
    }
    return total;
  });
}

void add_convolutions(OpCases& table) {
  const struct {
    const char* note;
    Shape x, w;
    ConvOptions options;
  } forms[] = {{"plain", {batch, 2, 3, 2}, {3, 2, 2, 1}, {}},
               {"pointwise", {batch, 2, 3, 2}, {3, 2, 1, 1}, {}},
               {"strided and padded", {batch, 1, 3, 4}, {2, 1, 3, 2}, {{2, 3}, {1, 0}}},
               {"dilated in groups", {batch, 2, 1, 4}, {4, 1, 2, 2}, {1, {1, 0}, {2, 3}, 2}}};
  for (const auto& form : forms) {
    const ConvOptions options = form.options;
    table.push_back(
        {std::string("conv2d, ") + form.note,
         floats,
         {{.shape = form.x, .low = -1, .high = 1, .named_axis = 3}, {form.w, -0.5, 0.5}},
         [=](Exprs x) { return conv2d(x[0], x[1], options); },
         [=](Tensors x) { return convolve(x[0], x[1], options); }});
  }
}

void add_poolings(OpCases& table) {
  const struct {
    const char* note;
    Size2 window;
    PoolOptions options;
  } forms[] = {{"side by side", 2, {}}, {"overlapping and padded", {3, 2}, {Size2(2, 1), {1, 0}}}};
  for (const auto& form : forms) {
    const Size2 window = form.window;
    const PoolOptions options = form.options;
    const Windows windows{window, {options.stride.value_or(window), options.padding}};
    const auto pooled = [=](double outside, double (*fold)(const Line&)) {
      return [=](Tensors x) {
        return tabulate(windows.shape(x[0], x[0].shape[1]), [&](const Index& out) {
          return fold(windows.at(x[0], out, out[1], outside));
        });
      };
    };
    const OpInput in{.shape = {batch, 2, 4, 3}, .named_axis = 2};
    table.push_back(
        {.name = std::string("max_pool2d, ") + form.note,
         .dtypes = floats,
         .inputs = {in},
         .build = [=](Exprs x) { return max_pool2d(x[0], window, options); },
         .expect = pooled(-HUGE_VAL, [](const Line& e) { return std::ranges::max(e); })});
    table.push_back({std::string("avg_pool2d, ") + form.note,
                     floats,
                     {in},
                     [=](Exprs x) { return avg_pool2d(x[0], window, options); },
                     pooled(0, [](const Line& e) {
                       return std::reduce(e.begin(), e.end()) / static_cast<double>(e.size());
                     })});
  }
}

}  // namespace

void add_layer_cases(OpCases& table) {
  add_convolutions(table);
  add_poolings(table);
}

}  // namespace tutti::test
