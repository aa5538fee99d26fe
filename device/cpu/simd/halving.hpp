// Part of image_kernels.cpp: pooling over 2x2 windows with a stride of 2.

// A vector of the channels of one window.
struct Quad {
  HWY_INLINE std::array<Floats, 4> load(const float* x) const {
    return {part.load(x + at[0]), part.load(x + at[1]), part.load(x + at[2]), part.load(x + at[3])};
  }

  FirstLanes part;
  int64_t at[4];  // In x, row by row.
  int64_t in_y;
};

template <class Body>
HWY_INLINE void for_each_quad(const Halving& line, const Body& body) {
  const auto [windows, channels, line_stride, rectified] = line;
  const int64_t whole = (channels - 1) / lanes * lanes;
  const FirstLanes all(lanes);
  const FirstLanes rest(channels - whole);
  for (int64_t y = 0; y < windows * channels; y += channels) {
    const auto visit = [&](const FirstLanes& part, int64_t c) HWY_ATTR {
      const int64_t x = 2 * y + c;
      body(Quad{part, {x, x + channels, x + line_stride, x + line_stride + channels}, y + c});
    };
    for (int64_t c = 0; c < whole; c += lanes) visit(all, c);
    visit(rest, whole);
  }
}

// Where `first` beats or ties `second`, NaN being the largest.
HWY_INLINE auto holds(Floats first, Floats second) {
  return hn::Or(first >= second, hn::IsNaN(first));
}
HWY_INLINE Floats larger(Floats first, Floats second) {
  return hn::IfThenElse(holds(first, second), first, second);
}

HWY_INLINE Floats rectify(Floats x) { return hn::IfThenZeroElse(x < hn::Zero(d), x); }
HWY_INLINE Floats where_positive(Floats x, Floats value) {
  return hn::IfThenElseZero(x > hn::Zero(d), value);
}

void halve_max(const Halving& line, const float* x, float* y) {
  for_each_quad(line, [=, rectified = line.rectified](const Quad& quad) HWY_ATTR {
    const auto v = quad.load(x);
    const Floats best = larger(larger(v[0], v[1]), larger(v[2], v[3]));
    quad.part.store(rectified ? rectify(best) : best, y + quad.in_y);
  });
}

void halve_max_gradient(const Halving& line, const float* x, const float* dy, float* dx) {
  for_each_quad(line, [=, rectified = line.rectified](const Quad& quad) HWY_ATTR {
    const auto v = quad.load(x);
    const auto pay = [&](int first, Floats owed) HWY_ATTR {
      const auto to_first = holds(v[first], v[first + 1]);
      quad.part.store(hn::IfThenElseZero(to_first, owed), dx + quad.at[first]);
      quad.part.store(hn::IfThenZeroElse(to_first, owed), dx + quad.at[first + 1]);
    };
    const Floats top = larger(v[0], v[1]);
    const Floats bottom = larger(v[2], v[3]);
    Floats owed = quad.part.load(dy + quad.in_y);
    if (rectified) owed = where_positive(larger(top, bottom), owed);
    pay(0, hn::IfThenElseZero(holds(top, bottom), owed));
    pay(2, hn::IfThenZeroElse(holds(top, bottom), owed));
  });
}

void halve_average(const Halving& line, const float* x, float* y) {
  for_each_quad(line, [=, rectified = line.rectified](const Quad& quad) HWY_ATTR {
    Floats sum = hn::Zero(d);
    for (const Floats& value : quad.load(x)) {
      sum = hn::MulAdd(rectified ? rectify(value) : value, hn::Set(d, 0.25F), sum);
    }
    quad.part.store(sum, y + quad.in_y);
  });
}

void halve_average_gradient(const Halving& line, const float* x, const float* dy, float* dx) {
  for_each_quad(line, [=, rectified = line.rectified](const Quad& quad) HWY_ATTR {
    const Floats share = quad.part.load(dy + quad.in_y) * hn::Set(d, 0.25F);
    for (const int64_t at : quad.at) {
      quad.part.store(rectified ? where_positive(quad.part.load(x + at), share) : share, dx + at);
    }
  });
}
