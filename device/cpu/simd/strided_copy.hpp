// Part of kernels.cpp: copies a strided matrix into dense rows. This does the broadcasts and the
// transposes of elementwise programs, and packs the operands of a matmul.

#if HWY_TARGET != HWY_SCALAR
// Loads four consecutive elements from each of the lines 0, 4, 8 and so on, into one vector.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_quads(D d, const T* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    constexpr hn::Half<D> half;
    const T* upper = from + static_cast<int64_t>(hn::MaxLanes(half)) * stride;
    return hn::Combine(d, load_quads(half, upper, stride), load_quads(half, from, stride));
  }
}

// Transposes [lanes, 4] elements of 32 bits into [4, lanes], as one 4x4 in each 128 bits.
template <class T>
HWY_INLINE void transpose_quads(T* to, int64_t to_stride, const T* from, int64_t stride) {
  constexpr hn::ScalableTag<T> d;
  constexpr hn::Repartition<double, decltype(d)> pairs;
  const auto v0 = load_quads(d, from, stride);
  const auto v1 = load_quads(d, from + stride, stride);
  const auto v2 = load_quads(d, from + 2 * stride, stride);
  const auto v3 = load_quads(d, from + 3 * stride, stride);
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, v0, v1));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, v2, v3));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, v0, v1));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, v2, v3));
  hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23)), d, to);
  hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23)), d, to + to_stride);
  hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23)), d, to + 2 * to_stride);
  hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23)), d, to + 3 * to_stride);
}
#endif

template <class T>
StridedMatrix offset(const StridedMatrix& matrix, int64_t row, int64_t column) {
  const int64_t at = row * matrix.row_stride + column * matrix.column_stride;
  return {static_cast<const T*>(matrix.data) + at, matrix.row_stride, matrix.column_stride};
}

// Copies a tile that is small enough to stay in the cache whichever way it is walked.
template <class T>
void copy_tile(T* to, int64_t to_stride, StridedMatrix from, int64_t rows, int64_t columns) {
  const auto* in = static_cast<const T*>(from.data);
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    if (from.row_stride == 1 && rows >= 4 && columns >= lanes<T>) {
      // The last steps overlap the ones before, so that the edges need no scalar loop.
      for (int64_t next_column = 0; next_column < columns; next_column += lanes<T>) {
        const int64_t c = std::min(next_column, columns - lanes<T>);
        for (int64_t next_row = 0; next_row < rows; next_row += 4) {
          const int64_t r = std::min(next_row, rows - 4);
          transpose_quads(to + r * to_stride + c, to_stride, in + c * from.column_stride + r,
                          from.column_stride);
        }
      }
      return;
    }
  }
#endif
  for (int64_t r = 0; r < rows; ++r, to += to_stride, in += from.row_stride) {
    for (int64_t c = 0; c < columns; ++c) to[c] = in[c * from.column_stride];
  }
}

// Copies a short row inline, because calling memmove would cost more than the copying does.
template <class T>
HWY_INLINE void copy_row(T* to, const T* from, int64_t count) {
  constexpr hn::ScalableTag<T> d;
  if (count < lanes<T> || count > 16 * lanes<T>) {
    std::memmove(to, from, count * sizeof(T));
    return;
  }
  for (int64_t next = 0; next < count; next += lanes<T>) {
    const int64_t at = std::min(next, count - lanes<T>);
    hn::StoreU(hn::LoadU(d, from + at), d, to + at);
  }
}

template <class T>
void strided_copy(void* destination, int64_t to_stride, const StridedMatrix& from, int64_t rows,
                  int64_t columns) {
  auto* to = static_cast<T*>(destination);
  const auto* in = static_cast<const T*>(from.data);
  if (from.column_stride == 1) {
    for (int64_t r = 0; r < rows; ++r)
      copy_row(to + r * to_stride, in + r * from.row_stride, columns);
  } else if (from.column_stride == 0) {
    for (int64_t r = 0; r < rows; ++r) {
      const T value = in[r * from.row_stride];
      for (int64_t c = 0; c < columns; ++c) to[r * to_stride + c] = value;
    }
  } else {
    constexpr int64_t side = 64;
    for (int64_t r = 0; r < rows; r += side) {
      for (int64_t c = 0; c < columns; c += side) {
        copy_tile(to + r * to_stride + c, to_stride, offset<T>(from, r, c),
                  std::min(side, rows - r), std::min(side, columns - c));
      }
    }
  }
}

CopyKernel find_strided_copy(DType dtype) {
  if (is_half(dtype)) return strided_copy<std::uint16_t>;
  return with_type(dtype, []<class T>(T) -> CopyKernel { return strided_copy<Stored<T>>; });
}
