// Part of kernels.cpp: reductions. Elements are reduced in runs of `run_length`, and the runs into
// a total, which for an f32 sum is an f64. A term then goes through at most run_length - 1
// roundings in f32, so the error is about 31 * 2^-24 of the sum of magnitudes at worst, whatever
// the length. The order of the operations is the same at every vector width.

constexpr int64_t run_length = 32;

template <ReduceOp op, class T>
using Total =
    std::conditional_t<std::is_same_v<T, float> && (op == ReduceOp::sum || op == ReduceOp::prod),
                       double, T>;

// A run of factors may overflow f32 where their whole product does not.
template <ReduceOp op, class T>
using Partial = std::conditional_t<op == ReduceOp::prod, Total<op, T>, T>;

// Reduces `rows` rows, which lie `stride` apart, into `totals`.
template <ReduceOp op, int64_t most_columns, class T>
HWY_INLINE void reduce_rows(Total<op, T>* totals, const T* in, int64_t rows, int64_t stride,
                            int64_t columns) {
  for (int64_t c = 0; c < columns; ++c) totals[c] = identity<Total<op, T>>(op);
  for (int64_t first = 0; first < rows; first += run_length) {
    Partial<op, T> run[most_columns];
    for (int64_t c = 0; c < columns; ++c) run[c] = in[first * stride + c];
    for (int64_t r = first + 1; r < std::min(rows, first + run_length); ++r) {
      for (int64_t c = 0; c < columns; ++c) {
        run[c] = reduce_pair<op, Partial<op, T>>(run[c], in[r * stride + c]);
      }
    }
    for (int64_t c = 0; c < columns; ++c)
      totals[c] = reduce_pair<op, Total<op, T>>(totals[c], run[c]);
  }
}

// Reduces consecutive elements, as 32 interleaved columns so that the loop is vectorised.
template <ReduceOp op, class T>
HWY_INLINE T reduce_line(const T* in, int64_t length) {
  constexpr int64_t columns = 32;
  auto total = identity<Total<op, T>>(op);
  int64_t done = 0;
  if (length >= 2 * columns) {
    Total<op, T> totals[columns];
    reduce_rows<op, columns>(totals, in, length / columns, columns, columns);
    for (int64_t half = columns / 2; half > 0; half /= 2) {
      for (int64_t c = 0; c < half; ++c) totals[c] = reduce_pair<op>(totals[c], totals[c + half]);
    }
    total = totals[0];
    done = length / columns * columns;
  }
  for (; done < length; ++done) total = reduce_pair<op, Total<op, T>>(total, in[done]);
  return static_cast<T>(total);
}

template <ReduceOp op, class T>
void reduce(void* to, const void* from, const AxisSplit& extents) {
  const auto [outer, length, inner] = extents;
  auto* out = static_cast<T*>(to);
  const auto* in = static_cast<const T*>(from);
  if (inner == 1) {
    for (int64_t o = 0; o < outer; ++o) out[o] = reduce_line<op>(in + o * length, length);
    return;
  }
  constexpr int64_t strip = 1024;
  Total<op, T> totals[strip];
  for (int64_t o = 0; o < outer; ++o, in += length * inner, out += inner) {
    for (int64_t first = 0; first < inner; first += strip) {
      const int64_t columns = std::min(strip, inner - first);
      reduce_rows<op, strip>(totals, in + first, length, inner, columns);
      for (int64_t c = 0; c < columns; ++c) out[first + c] = static_cast<T>(totals[c]);
    }
  }
}

void sum_bytes(void* to, const void* from, const AxisSplit& extents) {
  const auto [outer, length, inner] = extents;
  auto* __restrict out = static_cast<int64_t*>(to);
  const auto* __restrict in = static_cast<const std::uint8_t*>(from);
  for (int64_t o = 0; o < outer; ++o, out += inner) {
    if (inner == 1) {
      int64_t total = 0;
      for (int64_t j = 0; j < length; ++j) total += in[o * length + j];
      *out = total;
      continue;
    }
    for (int64_t i = 0; i < inner; ++i) out[i] = 0;
    for (int64_t row = o * length; row < (o + 1) * length; ++row) {
      for (int64_t i = 0; i < inner; ++i) out[i] += in[row * inner + i];
    }
  }
}

void flush_sums(double* totals, float* parts, int64_t count) {
  for (int64_t i = 0; i < count; ++i) totals[i] += std::exchange(parts[i], 0.0F);
}

ReduceKernel find_reduce(ReduceOp which, DType dtype) {
  return with_type(dtype, [&]<class T>(T) {
    return with_reduce_op(which,
                          []<ReduceOp op>(std::integral_constant<ReduceOp, op>) -> ReduceKernel {
                            if constexpr (sizeof(T) == 1 && op == ReduceOp::sum) {
                              return sum_bytes;
                            } else if constexpr (sizeof(T) == 1 && op == ReduceOp::prod) {
                              broken_invariant();
                            } else {
                              return reduce<op, Stored<T>>;
                            }
                          });
  });
}
