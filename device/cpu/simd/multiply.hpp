// Part of kernels.cpp: matrix products. A tile of the result stays in registers while it walks down
// a panel of b, two vectors wide, that stays in L1. The elements of a are read where they lie.

constexpr int tile_rows = 6;
constexpr int64_t panel_bytes = 16 << 10;
constexpr int64_t block_rows = 44 * tile_rows;  // So many rows of a, a panel deep, stay in L2.
constexpr int64_t block_row_bytes = 1024;
constexpr int64_t block_bytes = block_rows * block_row_bytes;

// The scratch holds a panel, a block of the result, and a block of a.
static_assert(panel_bytes + 2 * block_bytes <= multiply_scratch_bytes);

template <class T>
struct Tile {
  int64_t depth;
  Strided a;
  const T* b;
  int64_t b_stride;
  T* out;
  int64_t out_stride;
  bool adds;  // To what `out` holds.
};

// With `packs`, it also leaves a dense copy of its part of b in `panel`.
template <class T, int rows, int vectors, bool packs = false>
HWY_NOINLINE void multiply_tile(const Tile<T>& tile, [[maybe_unused]] T* panel) {
  constexpr hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> sums[rows][vectors];
  HWY_UNROLL(6)
  for (auto& row : sums) {
    for (auto& sum : row) sum = hn::Zero(d);
  }
  const auto [depth, matrix, first_b, b_stride, out, out_stride, adds] = tile;
  const auto* a = static_cast<const T*>(matrix.data);
  const T* b = first_b;
  // The rows of `out` and of b lie far apart, so the hardware does not fetch them ahead by itself.
  for (int r = 0; r < rows; ++r) __builtin_prefetch(out + r * out_stride, 1);
  HWY_UNROLL(4)
  for (int64_t p = 0; p < depth; ++p, a += matrix.column_stride, b += b_stride) {
    if constexpr (packs) __builtin_prefetch(b + vectors * lanes<T>, 0, 2);
    hn::Vec<decltype(d)> right[vectors];
    for (int v = 0; v < vectors; ++v) {
      right[v] = hn::LoadU(d, b + v * lanes<T>);
      if constexpr (packs) hn::Store(right[v], d, panel + (p * vectors + v) * lanes<T>);
    }
    HWY_UNROLL(6)
    for (int r = 0; r < rows; ++r) {
      const auto left = hn::Set(d, a[r * matrix.row_stride]);
      for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }
  HWY_UNROLL(6)
  for (int r = 0; r < rows; ++r) {
    for (int v = 0; v < vectors; ++v) {
      T* to = out + r * out_stride + v * lanes<T>;
      hn::StoreU(adds ? sums[r][v] + hn::LoadU(d, to) : sums[r][v], d, to);
    }
  }
}

// Bytes to fetch into L2 from each row of a, counted from where the row is being read.
struct Ahead {
  int64_t begin, end;
};

// Multiplies `rows` rows of a by `columns` columns of b, which fill at most `vectors` vectors.
template <class T, int vectors>
void multiply_panel(Tile<T> tile, const Strided& b, int64_t rows, int64_t columns, T* panel,
                    Ahead ahead) {
  static constexpr void (*tiles[tile_rows])(const Tile<T>&, T*) = {
      multiply_tile<T, 1, vectors>, multiply_tile<T, 2, vectors>, multiply_tile<T, 3, vectors>,
      multiply_tile<T, 4, vectors>, multiply_tile<T, 5, vectors>, multiply_tile<T, 6, vectors>};
  constexpr int64_t width = vectors * lanes<T>;
  bool packed = b.column_stride != 1 || columns != width;
  if (packed) {
    if (columns != width) std::memset(panel, 0, tile.depth * width * sizeof(T));
    gather<T>(panel, width, b, tile.depth, columns);
  }
  while (rows > 0) {
    // One or two rows alone would wait on the latency of their own sums.
    const int64_t taken = rows == 7 || rows == 8 ? 4 : std::min<int64_t>(rows, tile_rows);
    for (int64_t r = 0; r < taken; ++r) {
      const auto* row = static_cast<const char*>(offset<T>(tile.a, r, 0).data);
      for (int64_t at = ahead.begin; at < ahead.end; at += 64) __builtin_prefetch(row + at, 0, 2);
    }
    tile.b = packed ? panel : static_cast<const T*>(b.data);
    tile.b_stride = packed ? width : b.row_stride;
    if (!packed && rows > 2 * tile_rows) {
      multiply_tile<T, tile_rows, vectors, true>(tile, panel);
      packed = true;
    } else {
      tiles[taken - 1](tile, panel);
    }
    rows -= taken;
    tile.a = offset<T>(tile.a, taken, 0);
    tile.out += taken * tile.out_stride;
  }
}

// Writes whole vectors, so each row of `out` needs room for n rounded up.
template <class T>
void multiply_block(const Product& block, int64_t out_stride, T* panel, T* copy_of_a) {
  constexpr int64_t width = 2 * lanes<T>;
  constexpr int64_t deepest = std::min(block_row_bytes, panel_bytes / width) / sizeof(T);
  const int64_t passes = (block.k + deepest - 1) / deepest;
  const auto depth = static_cast<int64_t>(round_up((block.k + passes - 1) / passes, 4));
  for (int64_t p = 0; p < block.k; p += depth) {
    const int64_t taken = std::min(depth, block.k - p);
    Strided a = offset<T>(block.a, 0, p);
    // At such a stride, all that a tile reads of a would compete for a few sets of the cache.
    if (a.column_stride * sizeof(T) % 1024 == 0 && block.n >= 8 * width) {
      gather<T>(copy_of_a, depth, a, block.m, taken);
      a = {copy_of_a, depth, 1};
    }
    for (int64_t j = 0; j < block.n; j += width) {
      const Tile<T> tile{.depth = taken,
                         .a = a,
                         .b = nullptr,
                         .b_stride = 0,
                         .out = static_cast<T*>(block.out) + j,
                         .out_stride = out_stride,
                         .adds = p > 0};
      const int64_t columns = std::min(width, block.n - j);
      const auto body = columns > lanes<T> ? multiply_panel<T, 2> : multiply_panel<T, 1>;
      // The next pass starts short runs in many rows, too short for the hardware to fetch ahead.
      // So each panel of this pass fetches a share of them.
      const int64_t next = block.a.column_stride == 1 ? std::min(depth, block.k - p - taken) : 0;
      const auto share = [&](int64_t done) -> int64_t {
        return (taken + next * done / block.n) * sizeof(T);
      };
      body(tile, offset<T>(block.b, p, j), block.m, columns, panel, {share(j), share(j + columns)});
    }
  }
}

// Roughly the cycles that a product takes, with the vectors along the rows of this b.
template <class T>
double product_cost(double m, double k, int64_t n, const Strided& b) {
  const auto padded = static_cast<double>(round_up(n, lanes<T>));
  const double transposed = b.column_stride == 1 ? 0 : k * padded;
  return m * k * padded / (2 * lanes<T>)+transposed / 2;
}

template <class T>
void multiply(const Product& product, std::byte* scratch) {
  // The transpose of the result is b' a', which may fill the vectors better or copy less.
  Product p = product;
  const bool flipped =
      product_cost<T>(p.n, p.k, p.m, p.a.transposed()) + static_cast<double>(p.m * p.n) / 2 <
      product_cost<T>(p.m, p.k, p.n, p.b);
  if (flipped) p = {p.n, p.k, p.m, p.b.transposed(), p.a.transposed(), p.out};

  auto* panel = reinterpret_cast<T*>(scratch);
  auto* staging = reinterpret_cast<T*>(scratch + panel_bytes);
  auto* copy_of_a = reinterpret_cast<T*>(scratch + panel_bytes + block_bytes);
  auto* out = static_cast<T*>(p.out);
  const bool staged = flipped || p.n % lanes<T> != 0;
  const int64_t block_columns = staged ? int64_t{block_row_bytes / sizeof(T)} : p.n;
  for (int64_t i = 0; i < p.m; i += block_rows) {
    for (int64_t j = 0; j < p.n; j += block_columns) {
      const int64_t rows = std::min(block_rows, p.m - i);
      const int64_t columns = std::min(block_columns, p.n - j);
      const auto stride = static_cast<int64_t>(round_up(columns, lanes<T>));
      multiply_block({rows, p.k, columns, offset<T>(p.a, i, 0), offset<T>(p.b, 0, j),
                      staged ? staging : out + i * p.n},
                     stride, panel, copy_of_a);
      if (flipped) {
        gather<T>(out + j * p.m + i, p.m, {staging, 1, stride}, columns, rows);
      } else if (staged) {
        gather<T>(out + i * p.n + j, p.n, {staging, stride, 1}, rows, columns);
      }
    }
  }
}

Multiply find_multiply(DType dtype) {
  return dtype == DType::f32 ? multiply<float> : multiply<double>;
}
