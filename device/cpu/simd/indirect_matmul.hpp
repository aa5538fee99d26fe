// Part of image_kernels.cpp: IndirectMatmul, which does the arithmetic of the direct and the
// Winograd convolutions. As in microkernel.hpp, a tile of the result stays in registers while k
// runs.

template <int rows, int vectors>
HWY_INLINE void store_sums(const Floats (&sums)[rows][vectors], const IndirectMatmul& p,
                           int64_t column, int64_t first) {
  float* const out = opaque(p.out + column);
  const std::int32_t* const out_rows = opaque(p.out_rows + first);
  const auto store = [&](int64_t count, const PartialVector& last, bool accumulate) HWY_ATTR {
    HWY_UNROLL(8)
    for (int r = 0; r < rows; ++r) {
      if (r >= count) break;
      float* to = out + out_rows[r];
      for (int v = 0; v < vectors - 1; ++v, to += lanes) {
        hn::StoreU(accumulate ? sums[r][v] + hn::LoadU(d, to) : sums[r][v], d, to);
      }
      last.store(accumulate ? sums[r][vectors - 1] + last.load(to) : sums[r][vectors - 1], to);
    }
  };
  const PartialVector last(p.columns - column - (vectors - 1) * lanes);
  if (p.rows - first < rows) return store(p.rows - first, last, p.accumulate);
  p.accumulate ? store(rows, last, true) : store(rows, last, false);
}

// Computes `tiles` tiles of `rows` rows by `vectors` vectors, downwards from (first, column).
template <int rows, int vectors>
HWY_NOINLINE HWY_FLATTEN void indirect_microkernel(const IndirectMatmul& p, int64_t column,
                                                   int64_t first, int64_t tiles) {
  static_assert(rows <= OffsetTable::slack);
  for (; tiles > 0; --tiles, first += rows) {
    const std::int32_t* const a_rows = opaque(p.a_rows + first);
    const float* a[rows];
    Floats sums[rows][vectors];
    HWY_UNROLL(8)
    for (int r = 0; r < rows; ++r) {
      a[r] = opaque(p.a + a_rows[r]);
      for (Floats& sum : sums[r]) sum = hn::Zero(d);
    }
    const float* b = p.b + column;
    const int64_t a_step = p.a_step;
    const int64_t b_stride = p.b_stride;
    for (int64_t k = 0; k < p.depth; k += p.run) {
      // The table is read once for each run: a load in the inner loop would delay the operands.
      const float* const end = b + p.run * b_stride;
      int64_t at = p.a_columns[k];
      do {
        Floats right[vectors];
        for (int v = 0; v < vectors; ++v) right[v] = hn::LoadU(d, b + v * lanes);
        HWY_UNROLL(8)
        for (int r = 0; r < rows; ++r) {
          const Floats left = hn::Set(d, a[r][at]);
          for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
        }
        at = opaque(at + a_step);
        b += b_stride;
      } while (b != end);
    }
    store_sums(sums, p, column, first);
  }
}

// Computes a panel of columns. Tiles of `tall` and `tall - 2` rows fit most heights without waste.
template <int tall, int vectors>
void indirect_panel(const IndirectMatmul& p, int64_t column) {
  const int64_t tiles = (p.rows + tall - 1) / tall;
  const int64_t low = std::min(tiles, (tiles * tall - p.rows) / 2);
  if (low < tiles) indirect_microkernel<tall, vectors>(p, column, 0, tiles - low);
  if (low > 0) indirect_microkernel<tall - 2, vectors>(p, column, (tiles - low) * tall, low);
}

void indirect_matmul(const IndirectMatmul& p) {
  constexpr bool has_32_registers = lanes == 16;
  int64_t column = 0;
  if constexpr (has_32_registers) {
    for (; p.columns - column > 3 * lanes; column += 4 * lanes) {
      indirect_panel<6, 4>(p, column);
    }
  }
  for (; p.columns - column > lanes; column += 2 * lanes) {
    indirect_panel<has_32_registers ? 8 : 6, 2>(p, column);
  }
  if (column < p.columns) indirect_panel<8, 1>(p, column);
}
