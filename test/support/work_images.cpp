// Convolution and pooling.
#include <cmath>

#include "core/message.hpp"
#include "core/storage.hpp"
#include "test/support/work_table.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using std::int64_t;
using work::WindowDim;

WindowDim slide(int64_t in, int64_t taps, int64_t stride = 1, int64_t padding = 0,
                int64_t dilation = 1) {
  const int64_t out = (in + 2 * padding - (taps - 1) * dilation - 1) / stride + 1;
  return {in, out, taps, stride, padding, dilation};
}

Shape listed(const WindowDim& s) { return {s.in, s.taps, s.stride, s.padding, s.dilation}; }

void add_convolution(WorkTable& t, int64_t batch, int64_t channels, int64_t filters, int64_t groups,
                     const WindowDim& height, const WindowDim& width,
                     const std::vector<DType>& dtypes = {DType::f32, DType::f64, DType::bf16}) {
  using enum work::Convolution::Pass;
  const int64_t taps = height.taps * width.taps;
  const int64_t pixels = batch * height.out * width.out;
  for (const DType dtype : dtypes) {
    // In bf16 the sums are small whole numbers, which are exact.
    const auto draw = [&](int64_t count) {
      return is_half(dtype) ? t.integers(dtype, count, -1, 1) : t.ordinary(dtype, count);
    };
    const Array x = draw(batch * height.in * width.in * channels);
    const Array w = draw(filters * channels / groups * taps);
    const Array y = draw(pixels * filters);
    const auto add = [&](auto pass, const char* name, const Array& a, const Array& b,
                         const Array& out, int64_t terms) {
      const work::Convolution work{pass, dtype, batch, channels, filters, groups, height, width};
      t.cases.push_back(
          {cat("convolution ", name, " ", dtype, " ", Shape{batch, channels, filters, groups}, " ",
               listed(height), " ", listed(width)),
           work,
           {a, b},
           {{work.result_dtype(), out.size()}},
           is_half(dtype) ? Tolerance() : Tolerance{4, static_cast<double>(terms)}});
    };
    add(forward, "forward", x, w, y, taps * channels / groups);
    add(image_gradient, "image gradient", y, w, x, taps * filters / groups);
    add(weight_gradient, "weight gradient", x, y, w, pixels);
  }
}

// Shapes that the CPU does by Winograd's method at every vector width, with tiles that overhang.
void add_tiled_convolutions(WorkTable& t) {
  add_convolution(t, 3, 30, 29, 1, slide(11, 3, 1, 1), slide(13, 3), {DType::f32});
  add_convolution(t, 9, 47, 31, 1, slide(2, 3, 1, 1), slide(4, 3, 1, 1),
                  {DType::f32});  // Small tiles.
}

void add_convolutions(WorkTable& t) {
  add_convolution(t, 0, 2, 3, 1, slide(4, 2), slide(4, 3));
  add_convolution(t, 1, 1, 1, 1, slide(1, 1), slide(1, 1));
  add_convolution(t, 2, 1, 6, 1, slide(28, 5, 1, 2), slide(27, 5, 1, 2));  // Several blocks.
  add_convolution(t, 2, 16, 32, 1, slide(4, 3, 1, 1), slide(5, 3, 1, 1));
  add_convolution(t, 2, 17, 35, 1, slide(5, 1, 2), slide(6, 1, 2));  // Some pixels are never read.
  add_convolution(t, 1, 3, 9, 1, slide(15, 7, 2, 3), slide(18, 7, 2, 3));
  add_convolution(t, 3, 5, 7, 1, slide(4, 4), slide(3, 3));                 // One window.
  add_convolution(t, 2, 19, 19, 19, slide(7, 3, 2, 1), slide(6, 3, 1, 1));  // Depthwise.
  add_convolution(t, 3, 245, 245, 245, slide(12, 5, 1, 2), slide(5, 2, 2, 3, 2));
  add_convolution(t, 1, 16, 16, 16, slide(2, 1), slide(300, 3, 1, 1));
  add_convolution(t, 2, 3, 6, 3, slide(7, 3, 1, 2, 2), slide(9, 2, 3, 0, 4));
  add_convolution(t, 2, 2, 3, 1, slide(2, 2, 1, 3), slide(1, 2, 2, 4, 3));  // Windows of padding.
  const auto any_sliding = [&] {
    const int64_t taps = t.pick(1, 4);
    const int64_t dilation = std::max<int64_t>(1, t.pick(-1, 3));
    const int64_t reach = (taps - 1) * dilation;
    const int64_t padding = t.pick(0, reach);
    const int64_t in = std::max<int64_t>(1, reach + 1 - 2 * padding) + t.pick(0, 5);
    return slide(in, taps, t.pick(1, 3), padding, dilation);
  };
  for (int turn = 0; turn < 24; ++turn) {
    const auto extent = [&] { return std::array{1, 2, 3, 8, 9, 16}[t.pick(0, 5)]; };
    const std::array<int64_t, 4> e{t.pick(1, 2), extent(), extent(), turn % 3 == 0 ? 2 : 1};
    const std::array sides{any_sliding(), any_sliding()};
    add_convolution(t, e[0], e[1] * e[3], e[2] * e[3], e[3], sides[0], sides[1]);
  }
}

// Few distinct values, so that most windows have a tie, and some hold only minus infinity.
Array tied(WorkTable& t, DType dtype, int64_t count) {
  constexpr std::array values{-INFINITY, -INFINITY, -INFINITY, -1.F, -1.F, 2.F, INFINITY, NAN};
  Array array = t.ordinary(dtype, count);
  for (int64_t i = 0; i < count; ++i) store(dtype, data_of(array), i, Number(values[t.pick(0, 7)]));
  return array;
}

void add_pooling(WorkTable& t, int64_t batch, int64_t channels, const WindowDim& height,
                 const WindowDim& width) {
  using enum work::Pooling::Pass;
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Array x = t.ordinary(dtype, batch * height.in * width.in * channels);
    const Array ties = tied(t, dtype, x.size());
    const Array y = t.ordinary(dtype, batch * height.out * width.out * channels);
    const auto add = [&](auto pass, const char* name, const std::vector<Array>& inputs,
                         const Array& out, bool fused_relu = false) {
      t.cases.push_back({cat("pooling ", fused_relu ? "rectified " : "", name, " ", dtype, " ",
                             Shape{batch, channels}, " ", listed(height), " ", listed(width)),
                         work::Pooling{pass, dtype, batch, channels, height, width, fused_relu},
                         inputs,
                         {{dtype, out.size()}},
                         pass == max ? Tolerance{} : Tolerance{4, 4}});
    };
    for (const bool fused_relu : {false, true}) {
      add(max, "max", {x}, y, fused_relu);
      add(max, "max of ties", {ties}, y, fused_relu);
      add(max_gradient, "max gradient", {x, y}, x, fused_relu);
      add(max_gradient, "max gradient of ties", {ties, y}, x, fused_relu);
      add(average, "average", {x}, y, fused_relu);
    }
    add(average, "average of ties", {ties}, y, true);
    add(average_gradient, "average gradient", {y}, x);
    add(average_gradient, "average gradient", {x, y}, x, true);
    add(average_gradient, "average gradient of ties", {ties, y}, x, true);
  }
}

}  // namespace

void add_image_cases(WorkTable& table) {
  add_convolutions(table);
  add_tiled_convolutions(table);
  add_pooling(table, 0, 3, slide(4, 2, 2), slide(4, 2, 2));
  add_pooling(table, 1, 1, slide(1, 1), slide(1, 2, 1, 1));
  add_pooling(table, 3, 6, slide(7, 2, 2), slide(8, 2, 2));
  add_pooling(table, 2, 35, slide(4, 2, 2), slide(5, 2, 2));
  add_pooling(table, 2, 32, slide(4, 2, 2), slide(6, 2, 2));
  add_pooling(table, 2, 35, slide(8, 3, 2, 1), slide(5, 3, 1, 1));
  add_pooling(table, 2, 2, slide(9, 2, 3, 1), slide(11, 1, 4));
  add_pooling(table, 2, 17, slide(5, 5), slide(3, 4, 2, 2));
  add_convolution(table, 3, 12, 12, 12, slide(9, 5, 2, 2), slide(8, 3, 2, 1, 2));  // Depthwise.
  add_convolution(table, 2, 8, 8, 8, slide(5, 3, 3, 1), slide(14, 5, 3, 2));
  add_convolution(table, 1, 8, 8, 8, slide(3, 2), slide(19, 7, 4, 6));
}

}  // namespace tutti::test
