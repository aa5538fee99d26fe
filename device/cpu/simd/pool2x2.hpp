// Part of image_kernels.cpp: pooling over 2x2 windows with a stride of 2.

// One vector of the channels of one window.
struct Window2x2 {
  HWY_INLINE std::array<Floats, 4> load(const float* x) const {
    return {part.load(x + at[0]), part.load(x + at[1]), part.load(x + at[2]), part.load(x + at[3])};
  }

  PartialVector part;
  int64_t at[4];  // The offsets of its pixels in x, row by row.
  int64_t in_y;
};

template <class Body>
HWY_INLINE void for_each_2x2(const Pool2x2& line, const Body& body) {
  const auto [windows, channels, line_stride, fused_relu] = line;
  const int64_t whole = (channels - 1) / lanes * lanes;
  const PartialVector all(lanes);
  const PartialVector rest(channels - whole);
  for (int64_t y = 0; y < windows * channels; y += channels) {
    const auto visit = [&](const PartialVector& part, int64_t c) HWY_ATTR {
      const int64_t x = 2 * y + c;
      body(Window2x2{part, {x, x + channels, x + line_stride, x + line_stride + channels}, y + c});
    };
    for (int64_t c = 0; c < whole; c += lanes) visit(all, c);
    visit(rest, whole);
  }
}

// The lanes in which `first` beats or ties `second`. NaN counts as the largest.
HWY_INLINE auto wins(Floats first, Floats second) {
  return hn::Or(first >= second, hn::IsNaN(first));
}
HWY_INLINE Floats larger(Floats first, Floats second) {
  return hn::IfThenElse(wins(first, second), first, second);
}

HWY_INLINE Floats rectify(Floats x) { return hn::IfThenZeroElse(x < hn::Zero(d), x); }
HWY_INLINE Floats where_positive(Floats x, Floats value) {
  return hn::IfThenElseZero(x > hn::Zero(d), value);
}

void max_pool2x2(const Pool2x2& line, const float* x, float* y) {
  for_each_2x2(line, [=, fused_relu = line.fused_relu](const Window2x2& window) HWY_ATTR {
    const auto v = window.load(x);
    const Floats best = larger(larger(v[0], v[1]), larger(v[2], v[3]));
    window.part.store(fused_relu ? rectify(best) : best, y + window.in_y);
  });
}

void max_pool2x2_gradient(const Pool2x2& line, const float* x, const float* dy, float* dx) {
  for_each_2x2(line, [=, fused_relu = line.fused_relu](const Window2x2& window) HWY_ATTR {
    const auto v = window.load(x);
    const auto route = [&](int first, Floats gradient) HWY_ATTR {
      const auto to_first = wins(v[first], v[first + 1]);
      window.part.store(hn::IfThenElseZero(to_first, gradient), dx + window.at[first]);
      window.part.store(hn::IfThenZeroElse(to_first, gradient), dx + window.at[first + 1]);
    };
    const Floats top = larger(v[0], v[1]);
    const Floats bottom = larger(v[2], v[3]);
    Floats gradient = window.part.load(dy + window.in_y);
    if (fused_relu) gradient = where_positive(larger(top, bottom), gradient);
    route(0, hn::IfThenElseZero(wins(top, bottom), gradient));
    route(2, hn::IfThenZeroElse(wins(top, bottom), gradient));
  });
}

void average_pool2x2(const Pool2x2& line, const float* x, float* y) {
  for_each_2x2(line, [=, fused_relu = line.fused_relu](const Window2x2& window) HWY_ATTR {
    Floats sum = hn::Zero(d);
    for (const Floats& value : window.load(x)) {
      sum = hn::MulAdd(fused_relu ? rectify(value) : value, hn::Set(d, 0.25F), sum);
    }
    window.part.store(sum, y + window.in_y);
  });
}

void average_pool2x2_gradient(const Pool2x2& line, const float* x, const float* dy, float* dx) {
  for_each_2x2(line, [=, fused_relu = line.fused_relu](const Window2x2& window) HWY_ATTR {
    const Floats share = window.part.load(dy + window.in_y) * hn::Set(d, 0.25F);
    for (const int64_t at : window.at) {
      window.part.store(fused_relu ? where_positive(window.part.load(x + at), share) : share,
                        dx + at);
    }
  });
}
