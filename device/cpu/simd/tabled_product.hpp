// Part of image_kernels.cpp: the product that all its convolutions come down to.

// Does `tiles` tiles of `rows` rows from row `first`, in the `vectors` vectors from `column`.
template <int rows, int vectors>
HWY_NOINLINE void multiply_tabled_tiles(const TabledProduct& p, int64_t column, int64_t first,
                                        int64_t tiles) {
  static_assert(rows <= Offsets::slack);
  const FirstLanes last(p.columns - column - (vectors - 1) * lanes);
  const std::int32_t* const end = p.a_columns + p.depth;
  const int64_t b_stride = p.b_stride;
  for (; tiles > 0; --tiles, first += rows) {
    const float* a[rows];
    Floats sums[rows][vectors];
    HWY_UNROLL(10)
    for (int r = 0; r < rows; ++r) {
      a[r] = p.a + p.a_rows[first + r];
      asm("" : "+r"(a[r]));  // Or the compiler adds the two offsets anew for each element.
      for (Floats& sum : sums[r]) sum = hn::Zero(d);
    }
    const float* b = p.b + column;
    for (const std::int32_t* k = p.a_columns; k != end; ++k, b += b_stride) {
      Floats right[vectors];
      for (int v = 0; v < vectors; ++v) right[v] = hn::LoadU(d, b + v * lanes);
      HWY_UNROLL(10)
      for (int r = 0; r < rows; ++r) {
        const Floats left = hn::Set(d, a[r][*k]);
        for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }
    float* const out = p.out + column;
    const std::int32_t* const out_rows = p.out_rows + first;
    const int64_t real_rows = p.rows - first;
    const bool adds = p.adds;
    HWY_UNROLL(10)
    for (int r = 0; r < rows; ++r) {
      if (r >= real_rows) break;
      float* to = out + out_rows[r];
      for (int v = 0; v < vectors - 1; ++v, to += lanes) {
        hn::StoreU(adds ? sums[r][v] + hn::LoadU(d, to) : sums[r][v], d, to);
      }
      last.store(adds ? sums[r][vectors - 1] + last.load(to) : sums[r][vectors - 1], to);
    }
  }
}

// Two heights of tile, each with enough sums to hide their latency, fit most counts of rows.
template <int tall, int vectors>
void multiply_tabled_panel(const TabledProduct& p, int64_t column) {
  const int64_t tiles = (p.rows + tall - 1) / tall;
  const int64_t low = std::min(tiles, (tiles * tall - p.rows) / 2);
  if (low < tiles) multiply_tabled_tiles<tall, vectors>(p, column, 0, tiles - low);
  if (low > 0) multiply_tabled_tiles<tall - 2, vectors>(p, column, (tiles - low) * tall, low);
}

void multiply_tabled(const TabledProduct& p) {
  constexpr bool has_32_registers = lanes == 16;
  int64_t column = 0;
  if constexpr (has_32_registers) {
    for (; p.columns - column > 3 * lanes; column += 4 * lanes) {
      multiply_tabled_panel<6, 4>(p, column);
    }
  }
  for (; p.columns - column > lanes; column += 2 * lanes) {
    multiply_tabled_panel<has_32_registers ? 10 : 6, 2>(p, column);
  }
  if (column < p.columns) multiply_tabled_panel<10, 1>(p, column);
}
