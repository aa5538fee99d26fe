// Convolutions in one, two and three dimensions and their transposes, uneven pooling, and resizing.
#include <algorithm>
#include <cmath>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using std::int64_t;

struct Movement {
  Shape stride, padding, dilation;  // By axis, from the third on.
  int64_t groups = 1;
  Shape extra{};  // The output padding of a transpose.
};

// A convolution in any number of dimensions. Tap `w` joins position p of the smaller side with
// p * stride - padding + tap * dilation of the larger one.
Tensor convolve_any(const Tensor& x, const Tensor& w, const Movement& m) {
  const bool transposed = !m.extra.empty();
  Shape shape{x.shape[0], transposed ? w.shape[1] * m.groups : w.shape[0]};
  for (std::size_t a = 0; a < m.stride.size(); ++a) {
    const int64_t span = (w.shape[a + 2] - 1) * m.dilation[a] + 1 - 2 * m.padding[a];
    shape.push_back(transposed ? (x.shape[a + 2] - 1) * m.stride[a] + span + m.extra[a]
                               : (x.shape[a + 2] - span) / m.stride[a] + 1);
  }
  return tabulate(shape, [&](const Index& out) {
    double total = 0;
    tabulate(w.shape, [&](const Index& tap) {
      const int64_t wide_channel = tap[0] / (w.shape[0] / m.groups) * w.shape[1] + tap[1];
      if (out[1] != (transposed ? wide_channel : tap[0])) return 0.0;
      Index in{out[0], transposed ? tap[0] : wide_channel};
      for (std::size_t a = 0; a < m.stride.size(); ++a) {
        const int64_t shift = tap[a + 2] * m.dilation[a] - m.padding[a];
        if (transposed && (out[a + 2] - shift) % m.stride[a] != 0) return 0.0;
        in.push_back(transposed ? (out[a + 2] - shift) / m.stride[a]
                                : out[a + 2] * m.stride[a] + shift);
        if (in.back() < 0 || in.back() >= x.shape[a + 2]) return 0.0;
      }
      return total += x[in] * w[tap];
    });
    return total;
  });
}

void add_other_convolutions(OpCases& table) {
  const auto add = [&](const char* name, const Shape& x, const Shape& w, const Movement& m,
                       std::function<Expr(Exprs)> build) {
    table.push_back({name,
                     floats,
                     {{.shape = x, .low = -1, .high = 1, .named_axis = 2}, {w, -0.5, 0.5}},
                     std::move(build),
                     [=](Tensors in) { return convolve_any(in[0], in[1], m); }});
  };
  add("conv1d", {batch, 2, 6}, {4, 1, 2}, {{2}, {1}, {3}, 2},
      [](Exprs x) { return conv1d(x[0], x[1], {2, 1, 3, 2}); });
  add("conv3d", {batch, 2, 3, 1, 2}, {2, 1, 2, 1, 2}, {{2, 1, 1}, {1, 0, 0}, {2, 1, 1}, 2},
      [](Exprs x) { return conv3d(x[0], x[1], {{2, 1, 1}, {1, 0, 0}, {2, 1, 1}, 2}); });
  add("conv_transpose1d", {batch, 2, 3}, {2, 1, 3}, {{2}, {1}, {1}, 1, {1}},
      [](Exprs x) { return conv_transpose1d(x[0], x[1], {.stride = 2, .padding = 1}, 1); });
  add("conv_transpose2d", {batch, 2, 2, 1}, {2, 2, 2, 2}, {{3, 1}, {1, 0}, {2, 1}, 2, {2, 0}},
      [](Exprs x) { return conv_transpose2d(x[0], x[1], {{3, 1}, {1, 0}, {2, 1}, 2}, {2, 0}); });
  add("conv_transpose3d", {batch, 2, 2, 1, 1}, {2, 1, 3, 1, 2},
      {{2, 1, 1}, {1, 0, 0}, {1, 1, 1}, 2, {1, 0, 0}}, [](Exprs x) {
        return conv_transpose3d(x[0], x[1], {{2, 1, 1}, {1, 0, 0}, 1, 2}, {1, 0, 0});
      });
}

using Span = std::pair<int64_t, int64_t>;  // A window's first position, and the one after its last.

// `window(axis, i)` gives the span of window i. An average divides by the whole of both spans.
Tensor pool_spans(const Tensor& x, int64_t height, int64_t width, bool largest,
                  const std::function<Span(int, int64_t)>& window) {
  return tabulate({x.shape[0], x.shape[1], height, width}, [&](const Index& out) {
    const auto [top, bottom] = window(2, out[2]);
    const auto [left, right] = window(3, out[3]);
    double result = largest ? -HUGE_VAL : 0;
    for (int64_t h = std::max<int64_t>(top, 0); h < std::min(bottom, x.shape[2]); ++h) {
      for (int64_t w = std::max<int64_t>(left, 0); w < std::min(right, x.shape[3]); ++w) {
        const double value = x[{out[0], out[1], h, w}];
        result = largest ? std::max(result, value) : result + value;
      }
    }
    return largest ? result : result / static_cast<double>((bottom - top) * (right - left));
  });
}

void add_uneven_poolings(OpCases& table) {
  const OpInput images{.shape = {batch, 1, 4, 3}, .named_axis = 2};
  for (const bool largest : {true, false}) {
    const std::string name = largest ? "max_pool2d" : "avg_pool2d";
    const auto pool = largest ? max_pool2d : avg_pool2d;
    table.push_back({name + ", 2 by 2 in ceil_mode",
                     floats,
                     {images},
                     [=](Exprs x) { return pool(x[0], 2, {.ceil_mode = true}); },
                     [=](Tensors x) {
                       return pool_spans(x[0], 2, 2, largest, [&](int axis, int64_t i) {
                         return Span(2 * i, std::min(2 * i + 2, x[0].shape[axis]));
                       });
                     }});
    for (const int64_t margin : {0, 1}) {
      table.push_back({name + ", padded in ceil_mode",
                       floats,
                       {images},
                       [=](Exprs x) { return pool(x[0], 3, {Size2(2), 1, true, margin == 1}); },
                       [=](Tensors x) {
                         return pool_spans(x[0], 3, 2, largest, [&](int axis, int64_t i) {
                           return Span(std::max(2 * i - 1, -margin),
                                       std::min(2 * i + 2, x[0].shape[axis] + margin));
                         });
                       }});
    }
    const auto adaptive = largest ? adaptive_max_pool2d : adaptive_avg_pool2d;
    for (const Size2 size : {Size2(3, 2), Size2(2, 1), Size2(1, 4)}) {
      table.push_back({"adaptive_" + name,
                       floats,
                       {images},
                       [=](Exprs x) { return adaptive(x[0], size.height, size.width); },
                       [=](Tensors x) {
                         return pool_spans(x[0], size.height, size.width, largest,
                                           [&](int axis, int64_t i) {
                                             const int64_t n = x[0].shape[axis];
                                             const int64_t m = axis == 2 ? size.height : size.width;
                                             return Span(i * n / m, ((i + 1) * n + m - 1) / m);
                                           });
                       }});
    }
  }
}

// Each pixel is a weighted sum of all the others, by a tent or a box around where it falls.
Tensor resample(const Tensor& x, const Shape& size, Interpolation mode, bool align_corners) {
  const auto weight = [&](int axis, int64_t to, int64_t from) {
    const auto n = static_cast<double>(x.shape[axis]);
    const auto m = static_cast<double>(size[axis - 2]);
    const auto i = static_cast<double>(to);
    if (mode == Interpolation::nearest)
      return from == to * x.shape[axis] / size[axis - 2] ? 1.0 : 0.0;
    const double at = align_corners ? i * (n - 1) / std::max(m - 1, 1.0) : (i + 0.5) * n / m - 0.5;
    return std::max(0.0, 1 - std::abs(std::clamp(at, 0.0, n - 1) - static_cast<double>(from)));
  };
  return tabulate({x.shape[0], x.shape[1], size[0], size[1]}, [&](const Index& out) {
    double total = 0;
    for (int64_t h = 0; h < x.shape[2]; ++h) {
      for (int64_t w = 0; w < x.shape[3]; ++w)
        total += x[{out[0], out[1], h, w}] * weight(2, out[2], h) * weight(3, out[3], w);
    }
    return total;
  });
}

void add_resizings(OpCases& table) {
  using enum Interpolation;
  for (const auto& form : {std::pair(nearest, false), {linear, false}, {linear, true}}) {
    for (const Shape& size : {Shape{4, 2}, Shape{1, 5}}) {
      table.push_back(
          {"resize",
           floats,
           {{.shape = {batch, 1, 2, 3}, .named_axis = 3}},
           [=](Exprs x) { return resize(x[0], {size[0], size[1]}, form.first, form.second); },
           [=](Tensors x) { return resample(x[0], size, form.first, form.second); }});
    }
  }
}

}  // namespace

void add_window_cases(OpCases& table) {
  add_other_convolutions(table);
  add_uneven_poolings(table);
  add_resizings(table);
}

}  // namespace tutti::test
