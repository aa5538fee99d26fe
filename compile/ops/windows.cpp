// What convolution and pooling share: the arithmetic of a window that slides along an axis.
#include <algorithm>

#include "compile/ops/build.hpp"

namespace tutti::detail {

void require_valid(const op::Window& window) {
  constexpr std::int64_t largest = std::int64_t{1} << 24;
  const auto [taps, stride, padding, dilation] = window;
  if (std::min({taps, stride, dilation}) < 1 || padding < 0 ||
      std::max({taps, stride, dilation, padding}) > largest) {
    refuse("the window, stride and dilation must be at least 1, the padding at least 0, and all ",
           "at most ", largest);
  }
}

void require_images(const Expr& x, int rank) {
  constexpr std::array layouts{"signals [N, C, L]", "images [N, C, H, W]",
                               "volumes [N, C, D, H, W]"};
  if (rank_of(x) != rank || !x.dims()[1].fixed() ||
      std::find(x.dims().begin() + 1, x.dims().end(), Dim(0)) != x.dims().end()) {
    refuse("it needs ", layouts[rank - 3], " with a fixed C, and no extent but N zero, not ",
           describe(x));
  }
  require_float(x);
}

Dim window_count(const Expr& images, int axis, const op::Window& window, bool ceil_mode) {
  require_valid(window);
  const auto [taps, stride, padding, dilation] = window;
  const std::int64_t span = (taps - 1) * dilation + 1;
  // Window i starts at i * stride - padding. It must end within the padding. In ceil_mode it may
  // end less than a stride beyond that, but must start within the image.
  const std::int64_t slack =
      ceil_mode ? std::min(2 * padding - span + stride - 1, padding - 1) : 2 * padding - span;
  const Dim count = (images.dims()[axis] + slack) / stride + 1;
  if (count.fixed().value_or(1) < 1) {
    refuse("a window that spans ", span, " does not fit into ", describe(images),
           " with a padding of ", padding);
  }
  return count;
}

Expr tap_positions(Dim count, const op::Window& window) {
  return expand_dims(arange(count) * window.stride - window.padding, 1) +
         arange(window.taps) * window.dilation;
}

void infer_image(Inference& node, const Dims& dims) {
  for (const Dim extent : {dims[1], dims[2]}) {
    node.works_along(extent);
    if (!node.at_least(extent, 1)) refuse("the padding leaves nothing of the result");
  }
}

}  // namespace tutti::detail
