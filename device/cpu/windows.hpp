// Iterates over the sliding windows of channels-last images, for convolution and pooling.
#pragma once

#include "ir/work.hpp"

namespace tutti::detail::cpu {

// The window of one output pixel. Pixels are counted through the whole batch.
class Window {
 public:
  Window(const work::WindowDim& height, const work::WindowDim& width, std::int64_t pixel)
      : height_(height),
        width_(width),
        image_(pixel / width.out / height.out),
        row_(pixel / width.out % height.out),
        column_(pixel % width.out) {}

  // Moves to the next output pixel.
  void advance() {
    if (++column_ < width_.out) return;
    column_ = 0;
    if (++row_ < height_.out) return;
    row_ = 0;
    ++image_;
  }

  // Calls `body(input pixel, index of the tap)` for each tap that is not padding, row by row.
  template <class Body>
  void for_each_tap(const Body& body) const {
    std::int64_t h = row_ * height_.stride - height_.padding;
    for (std::int64_t i = 0; i < height_.taps && h < height_.in; ++i, h += height_.dilation) {
      if (h < 0) continue;
      const std::int64_t line = (image_ * height_.in + h) * width_.in;
      std::int64_t w = column_ * width_.stride - width_.padding;
      for (std::int64_t j = 0; j < width_.taps && w < width_.in; ++j, w += width_.dilation) {
        if (w >= 0) body(line + w, i * width_.taps + j);
      }
    }
  }

 private:
  work::WindowDim height_, width_;
  std::int64_t image_, row_, column_;
};

}  // namespace tutti::detail::cpu
