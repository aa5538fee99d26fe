// Part of kernels.cpp: what attention does to a row of scores, between its matmuls.

static_assert(scores_padding % lanes<float> == 0);

HWY_INLINE float sum_of_lanes(Floats x) { return hn::GetLane(hn::SumOfLanes(f32, x)); }

void softmax(float* __restrict scores, const std::uint8_t* __restrict seen, int64_t count,
             float scale) {
  const auto padded = static_cast<int64_t>(round_up(count, lanes<float>));
  if (seen != nullptr) {
    for (int64_t j = 0; j < count; ++j) {
      const float score = scores[j] * scale;
      scores[j] = seen[j] != 0 ? score : -infinity;
    }
  } else {
    for (int64_t j = 0; j < padded; j += lanes<float>)
      store_floats(load_floats(scores + j) * splat(scale), scores + j);
  }
  std::fill(scores + count, scores + padded, -infinity);
  // A NaN that this misses reaches the total. A row of minus infinities gives zeros.
  Floats top = splat(std::numeric_limits<float>::lowest());
  for (int64_t j = 0; j < padded; j += lanes<float>) top = hn::Max(load_floats(scores + j), top);
  top = hn::MaxOfLanes(f32, top);
  Floats total = splat(0);
  for (int64_t j = 0; j < padded; j += lanes<float>) {
    // Weights that small add nothing, and their products would be subnormal, which is slow.
    const Floats x = load_floats(scores + j) - top;
    const auto vanishes = x < splat(-64);
    const Floats weight =
        hn::IfThenZeroElse(vanishes, exp_in_range(hn::IfThenZeroElse(vanishes, x)));
    store_floats(weight, scores + j);
    total = total + weight;
  }
  const float sum = sum_of_lanes(total);
  const Floats factor = splat(sum == 0 ? 0 : 1 / sum);
  for (int64_t j = 0; j < padded; j += lanes<float>)
    store_floats(load_floats(scores + j) * factor, scores + j);
}

void softmax_gradient(float* gradient, const float* weights, int64_t count, float scale) {
  const auto padded = static_cast<int64_t>(round_up(count, lanes<float>));
  std::fill(gradient + count, gradient + padded, 0);
  const auto times_weight = [&](Floats x, int64_t j)
                                HWY_ATTR {  // An unseen key may have any value.
                                  const Floats weight = load_floats(weights + j);
                                  return hn::IfThenZeroElse(weight == splat(0), weight * x);
                                };
  Floats sum = splat(0);
  for (int64_t j = 0; j < padded; j += lanes<float>)
    sum = sum + times_weight(load_floats(gradient + j), j);
  const Floats mean = splat(sum_of_lanes(sum));
  for (int64_t j = 0; j < padded; j += lanes<float>)
    store_floats(times_weight((load_floats(gradient + j) - mean) * splat(scale), j), gradient + j);
}

void drop(float* __restrict x, const std::uint8_t* __restrict kept, int64_t count, float scale) {
  for (int64_t j = 0; j < count; ++j) {
    const float value = x[j] * scale;
    x[j] = kept[j] != 0 ? value : 0;
  }
}
