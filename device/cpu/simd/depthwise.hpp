// Part of image_kernels.cpp: the inner loops of depthwise convolution. They take a few vectors of
// channels at a time, which gives independent sums. The last vector overlaps the one before.

// Calls `body(first channel, how many vectors from there, as a constant)`.
template <class Body>
HWY_INLINE void for_channel_vectors(int64_t channels, const Body& body) {
  int64_t c = 0;
  const auto take = [&](auto vectors) HWY_ATTR {
    for (const int64_t count = int64_t{vectors()} * lanes; channels - c >= count; c += count)
      body(c, vectors);
  };
  take(std::integral_constant<int, 8>());
  take(std::integral_constant<int, 4>());
  take(std::integral_constant<int, 2>());
  take(std::integral_constant<int, 1>());
  if (c < channels) body(channels - lanes, std::integral_constant<int, 1>());
}

template <class T>
void gather_line(const DepthwiseLine& shape, const void* image, const float* weights, void* line) {
  for_channel_vectors(
      shape.channels, [&]<int n>(int64_t c, std::integral_constant<int, n>) HWY_ATTR {
        T* out = static_cast<T*>(line) + c;
        for (const DepthwiseLine::Taps across : shape.across) {
          Floats sums[n];
          for (Floats& sum : sums) sum = hn::Zero(d);
          for (const DepthwiseLine::Tap& i : shape.down) {
            const T* x_line = static_cast<const T*>(image) + i.pixel + c;
            const float* w_line = weights + i.weights + c;
            for (const DepthwiseLine::Tap& j : across) {
              HWY_UNROLL(8)
              for (int64_t v = 0; v < n; ++v)
                sums[v] = hn::MulAdd(load_floats(x_line + j.pixel + v * lanes),
                                     load_floats(w_line + j.weights + v * lanes), sums[v]);
            }
          }
          HWY_UNROLL(8)
          for (int64_t v = 0; v < n; ++v) store_floats(sums[v], out + v * lanes);
          out += shape.channels;
        }
      });
}

template <class T>
void correlate_line(const DepthwisePairs& shape, const void* x, const void* dy, float* sums) {
  const Floats last = load_floats(sums + shape.channels - lanes);  // Before the overlap changes it.
  for_channel_vectors(
      shape.channels, [&]<int n>(int64_t c, std::integral_constant<int, n>) HWY_ATTR {
        Floats products[n];
        for (Floats& product : products) product = hn::Zero(d);
        const T* a = static_cast<const T*>(x) + c;
        const T* b = static_cast<const T*>(dy) + c;
        for (int64_t p = 0; p < shape.count; ++p, a += shape.x_stride, b += shape.channels) {
          HWY_UNROLL(8)
          for (int64_t v = 0; v < n; ++v)
            products[v] =
                hn::MulAdd(load_floats(a + v * lanes), load_floats(b + v * lanes), products[v]);
        }
        HWY_UNROLL(8)
        for (int64_t v = 0; v < n; ++v)
          store_floats(products[v] + (c % lanes == 0 ? load_floats(sums + c + v * lanes) : last),
                       sums + c + v * lanes);
      });
}
