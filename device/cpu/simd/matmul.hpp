// Part of kernels.cpp: matmul, blocked for the caches in the manner of GotoBLAS and BLIS. From the
// outermost, the loops are over
//   bands of the rows of a, if a is packed, so that the packed copy fits the scratch;
//   steps of `depth` along k;
//   blocks of the columns of b, such that depth x columns fits in `block_bytes` and stays in L2;
//   tiles of `tile_rows` rows of a, which stay in L1 while the block goes by;
//   panels of the block, each one tile wide, for which microkernel.hpp does the arithmetic.
// An operand is packed (copied into the order in which it is read) only if it is reused enough, or
// its layout demands it. `matmul`, at the end, sends thin shapes to simpler loops.

// The scratch holds a block of b, a band of a, and a part of a transposed result.
constexpr int64_t block_bytes = tile_vectors * (64 << 10);
constexpr int64_t band_bytes = 2176 << 10;
constexpr int64_t staging_bytes = 512 << 10;
static_assert(block_bytes + band_bytes + staging_bytes <= matmul_scratch_bytes);

// With no more rows than this, each element of b is used so little that reading b limits the speed.
constexpr int64_t few_rows = 128;

// Splits `total` into the fewest parts of at most `most`, as equal as can be. A thin last part
// would leave the arithmetic units idle.
struct EvenSplit {
  EvenSplit(int64_t total, int64_t most)
      : count(divide_up(total, most)), least(total / count), larger(total % count) {}
  int64_t size(int64_t part) const { return least + (part < larger ? 1 : 0); }
  int64_t first(int64_t part) const { return part * least + std::min(part, larger); }

  int64_t count, least, larger;
};

template <class T>
const T* element(const StridedMatrix& matrix, int64_t row, int64_t column) {
  return static_cast<const T*>(offset<T>(matrix, row, column).data);
}

template <class T>
LinePrefetcher prefetcher_for(const StridedMatrix& matrix, int64_t rows, int64_t columns) {
  const auto* data = static_cast<const T*>(matrix.data);
  if (matrix.column_stride == 1) return {data, columns, rows, matrix.row_stride};
  return {data, rows, columns, matrix.column_stride};
}

// Copies a transposed a, so that each tile finds its part dense, as [depth, tile_rows].
template <class T>
void pack_tiles(T* to, const StridedMatrix& a, const EvenSplit& tiles, int64_t depth) {
  constexpr int64_t together = 8;
  for (int64_t first = 0; first < depth; first += together) {
    const int64_t steps = std::min(together, depth - first);
    for (int64_t t = 0; t < tiles.count; ++t) {
      const T* from = element<T>(a, tiles.first(t), first);
      T* packed = to + (t * depth + first) * tile_rows;
      for (int64_t p = 0; p < steps; ++p, packed += tile_rows, from += a.column_stride) {
        if (t + 1 < tiles.count) {
          std::memcpy(packed, from, tile_rows * sizeof(T));
        } else {
          std::copy_n(from, tiles.size(t), packed);
        }
      }
    }
  }
}

template <class T>
class BlockedMatmul {
 public:
  BlockedMatmul(const MatmulArgs& args, int64_t out_stride, std::byte* scratch)
      : p_(args),
        out_stride_(out_stride),
        packed_b_(reinterpret_cast<T*>(scratch)),
        packed_a_(reinterpret_cast<T*>(scratch + block_bytes)),
        packs_a_(p_.a.row_stride == 1 && p_.a.column_stride != 1 && p_.n > 2 * few_rows &&
                 p_.m > 2 * tile_rows),
        packs_b_(p_.b.column_stride != 1 || p_.m > (tile_vectors > 2 ? few_rows : 2 * tile_rows)),
        depth_(choose_depth()) {}

  void run() const {
    const int64_t band_rows = band_bytes / sizeof(T) / depth_ / tile_rows * tile_rows;
    const EvenSplit bands(p_.m, packs_a_ ? band_rows : p_.m);
    const EvenSplit blocks(divide_up(p_.n, lanes<T>),
                           room / depth_ / lanes<T> / tile_vectors * tile_vectors);
    // Each block is fetched during the one before. The first is asked for all at once, which is
    // much faster than to miss its lines one by one while it is packed.
    if (const Block first = block(blocks, 0, 0); packs_b_ && p_.b.column_stride != 1) {
      for (LinePrefetcher lines = prefetcher_for<T>(p_.b, first.depth, first.columns);
           lines.lines-- > 0;)
        lines.prefetch_line();
    }
    for (int64_t band = 0; band < bands.count; ++band) {
      const int64_t row = bands.first(band);
      const EvenSplit tiles(bands.size(band), tile_rows);
      for (int64_t step = 0; step < p_.k; step += depth_) {
        if (packs_a_) pack_tiles(packed_a_, offset<T>(p_.a, row, step), tiles, depth_at(step));
        for (int64_t i = 0; i < blocks.count; ++i) {
          const bool last = i + 1 == blocks.count;
          run_block(block(blocks, i, step), row, tiles,
                    block(blocks, last ? 0 : i + 1, last ? step + depth_ : step));
        }
      }
    }
  }

 private:
  static constexpr int64_t room = block_bytes / sizeof(T);

  struct Block {
    int64_t step, depth, column, columns;
  };

  // A block has a fixed area. Deep blocks write the result least often, but wide ones read b in the
  // longest runs. So this takes the depth at which all of n fits, within limits, and evens the
  // steps.
  int64_t choose_depth() const {
    const bool b_limits_speed = p_.b.column_stride == 1 && p_.m <= few_rows;
    const auto fitting = room / static_cast<int64_t>(round_up(p_.n, lanes<T>));
    const int64_t most = std::clamp<int64_t>(fitting / 16 * 16, b_limits_speed ? 128 : 512, 1024);
    return p_.k <= most ? p_.k : round_up(divide_up(p_.k, divide_up(p_.k, most)), 16);
  }
  int64_t depth_at(int64_t step) const { return std::min(depth_, p_.k - step); }
  Block block(const EvenSplit& blocks, int64_t index, int64_t step) const {
    const int64_t column = blocks.first(index) * lanes<T>;
    return {step, depth_at(step), column, std::min(blocks.size(index) * lanes<T>, p_.n - column)};
  }

  void run_block(const Block& block, int64_t row, const EvenSplit& tiles, const Block& next) const {
    const EvenSplit panels(divide_up(block.columns, lanes<T>), tile_vectors);
    const auto a_of = [&](int64_t t) -> StridedMatrix {
      if (packs_a_) return {packed_a_ + t * block.depth * tile_rows, 1, tile_rows};
      return offset<T>(p_.a, row + tiles.first(t), block.step);
    };
    // Each row of tiles prefetches the a of the next. The last 16 also prefetch the next block of
    // b, late enough that it is still in L2 when it is used. If both are due, each gets half the
    // steps.
    const bool fetches_a = p_.a.column_stride == 1 && p_.m > few_rows;
    const int64_t steps = panels.count * block.depth;
    LinePrefetcher next_a, next_b;
    for (int64_t t = 0; t < tiles.count; ++t) {
      if (t % 256 == 0) interruption_point();
      if (t == std::max<int64_t>(tiles.count - 16, 0) && next.depth > 0) {
        next_b =
            prefetcher_for<T>(offset<T>(p_.b, next.step, next.column), next.depth, next.columns)
                .spread_over((tiles.count - t) * steps / (fetches_a ? 2 : 1));
      }
      if (fetches_a && t + 1 < tiles.count) {
        next_a = prefetcher_for<T>(a_of(t + 1), tiles.size(t + 1), block.depth)
                     .spread_over(steps / (next_b.lines > 0 ? 2 : 1));
      }
      Tile<T> tile{
          block.depth, a_of(t), nullptr, 0, nullptr, out_stride_, p_.accumulate || block.step > 0};
      T* out = static_cast<T*>(p_.out) + (row + tiles.first(t)) * out_stride_ + block.column;
      for (int64_t j = 0; j < panels.count; ++j) {
        const int64_t column = panels.first(j) * lanes<T>;
        const int64_t columns = std::min(panels.size(j) * lanes<T>, block.columns - column);
        find_panel(tile, block, column, columns, t == 0);
        tile.out = out + column;
        run_tile(tile, tiles.size(t), columns, next_a.lines > 0 ? next_a : next_b);
      }
    }
  }

  // Points the tile at its panel of b, in place or packed. The first row of tiles does the packing.
  HWY_INLINE void find_panel(Tile<T>& tile, const Block& block, int64_t column, int64_t columns,
                             bool first_use) const {
    const StridedMatrix b = offset<T>(p_.b, block.step, block.column + column);
    const auto width = static_cast<int64_t>(round_up(columns, lanes<T>));
    if (!packs_b_ && columns == width) {
      tile.b = static_cast<const T*>(b.data);
      tile.b_stride = b.row_stride;
      return;
    }
    T* panel = packed_b_ + column * block.depth;
    if (first_use) {
      if (columns < width) std::memset(panel, 0, block.depth * width * sizeof(T));
      strided_copy<T>(panel, width, b, block.depth, columns);
    }
    tile.b = panel;
    tile.b_stride = width;
  }

  MatmulArgs p_;
  int64_t out_stride_;
  T* packed_b_;
  T* packed_a_;
  bool packs_a_, packs_b_;
  int64_t depth_;
};

// The transpose of the result: (a b)' = b' a'.
MatmulArgs transposed(const MatmulArgs& p) {
  return {p.n, p.k, p.m, p.b.transposed(), p.a.transposed(), p.out, p.accumulate};
}

// Multiplies a few dense rows by dense columns, as dot products, which need no packing. Element
// (i, j) of the result is at i * row_stride + j * column_stride.
template <class T>
void matmul_by_dots(const MatmulArgs& p, int64_t row_stride, int64_t column_stride) {
  static constexpr std::array tiles{dot_microkernel<T, 1>, dot_microkernel<T, 2>,
                                    dot_microkernel<T, 3>, dot_microkernel<T, 4>,
                                    dot_microkernel<T, dot_rows>};
  const EvenSplit parts(p.m, dot_rows);
  for (int64_t j = 0; j < p.n; j += tile_vectors) {
    const T* columns[tile_vectors];
    for (int c = 0; c < tile_vectors; ++c)
      columns[c] = element<T>(p.b, 0, std::min(j + c, p.n - 1));
    for (int64_t part = 0; part < parts.count; ++part) {
      const int64_t i = parts.first(part);
      T sums[tile_vectors * dot_rows];
      tiles[parts.size(part) - 1](element<T>(p.a, i, 0), p.a.row_stride, columns, p.k, sums);
      for (int64_t c = 0; c < std::min<int64_t>(tile_vectors, p.n - j); ++c) {
        T* to = static_cast<T*>(p.out) + i * row_stride + (j + c) * column_stride;
        for (int64_t r = 0; r < parts.size(part); ++r, to += row_stride)
          *to = p.accumulate ? *to + sums[c * dot_rows + r] : sums[c * dot_rows + r];
      }
    }
  }
}

// Adds `rows` rows of b from `first`, each times its element of a, to the one row of the result.
template <class T, int rows>
void add_rows(const MatmulArgs& p, int64_t first) {
  T* __restrict out = static_cast<T*>(p.out);
  const T* b = element<T>(p.b, first, 0);
  T factors[rows];
  for (int r = 0; r < rows; ++r) factors[r] = *element<T>(p.a, 0, first + r);
  for (int64_t j = 0, stride = p.b.row_stride, n = p.n; j < n; ++j) {
    T sum = factors[0] * b[j];
    for (int r = 1; r < rows; ++r) sum += factors[r] * b[r * stride + j];
    out[j] += sum;
  }
}

// A single row uses each element of b once, so b is best read in memory order.
bool is_one_long_row(const MatmulArgs& p) {
  return p.m == 1 && p.b.column_stride == 1 && p.n > few_rows;
}

template <class T>
void matmul_one_row(const MatmulArgs& p) {
  if (!p.accumulate) std::fill_n(static_cast<T*>(p.out), p.n, 0);
  int64_t step = 0;
  for (; step + 4 <= p.k; step += 4) add_rows<T, 4>(p, step);
  for (; step < p.k; ++step) add_rows<T, 1>(p, step);
}

// Computes b' a' in scratch, a part at a time, and transposes each part into the result.
template <class T>
void matmul_transposed(const MatmulArgs& args, std::byte* scratch) {
  const MatmulArgs p = transposed(args);
  const int64_t out_stride = args.out_stride;
  auto* staging = reinterpret_cast<T*>(scratch + block_bytes + band_bytes);
  const int64_t width = std::min<int64_t>(round_up(p.n, lanes<T>), 256);
  const EvenSplit bands(p.m, staging_bytes / sizeof(T) / width);
  for (int64_t j = 0; j < p.n; j += width) {
    const int64_t columns = std::min(width, p.n - j);
    for (int64_t band = 0; band < bands.count; ++band) {
      const int64_t i = bands.first(band);
      const int64_t rows = bands.size(band);
      T* out = static_cast<T*>(p.out) + j * out_stride + i;
      if (p.accumulate) strided_copy<T>(staging, width, {out, 1, out_stride}, rows, columns);
      BlockedMatmul<T>(
          {rows, p.k, columns, offset<T>(p.a, i, 0), offset<T>(p.b, 0, j), staging, p.accumulate},
          width, scratch)
          .run();
      strided_copy<T>(out, out_stride, {staging, 1, width}, columns, rows);
    }
  }
}

constexpr double cycles_to_move = 0.25;  // The cost of transposing one element.

// Estimates the cycles of a BlockedMatmul. Each step of k does m multiply-adds for each vector of
// n, two in a cycle, and transposes a row of b unless that is dense. A tile that is one vector wide
// has too few independent sums to hide their latency, so it counts as 1.5.
template <class T>
double matmul_cost(const MatmulArgs& p) {
  const auto m = static_cast<double>(p.m);
  const auto padded = static_cast<double>(round_up(p.n, lanes<T>));
  const double moved = p.b.column_stride == 1 ? 0 : padded;
  const double vectors = std::max(padded / lanes<T>, 1.5);
  return static_cast<double>(p.k) * (m * vectors / 2 + moved * cycles_to_move);
}

template <class T>
void matmul(const MatmulArgs& args, std::byte* scratch) {
  MatmulArgs p = args;
  // Along an axis of length one, any stride will do.
  if (p.m == 1) p.a.row_stride = 1;
  if (p.n == 1) p.b.column_stride = 1;
  const bool dense_along_k = p.a.column_stride == 1 && p.b.row_stride == 1 && p.k >= 4 * lanes<T>;
  if (dense_along_k && std::min(p.m, p.n) <= 12) {
    return p.m <= p.n ? matmul_by_dots<T>(p, p.out_stride, 1)
                      : matmul_by_dots<T>(transposed(p), 1, p.out_stride);
  }
  if (is_one_long_row(p)) return matmul_one_row<T>(p);
  if (is_one_long_row(transposed(p)) && p.out_stride == 1) return matmul_one_row<T>(transposed(p));
  const double transposing = static_cast<double>(p.m * p.n) * cycles_to_move;
  if (matmul_cost<T>(transposed(p)) + transposing < matmul_cost<T>(p))
    return matmul_transposed<T>(p, scratch);
  BlockedMatmul<T>(p, p.out_stride, scratch).run();
}

MatmulKernel find_matmul(DType dtype) { return f32_or_f64(dtype, matmul<float>, matmul<double>); }
