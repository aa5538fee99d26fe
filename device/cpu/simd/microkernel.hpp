// Part of kernels.cpp: the innermost loops of matmul.hpp, in which a tile of the result stays in
// vector registers while k runs.

// A tile of r rows by v vectors needs r * v registers for its sums, v for a row of b, and one for
// an element of a. So 6 x 4 takes 29 of the 32 registers of AVX-512, and 6 x 2 takes 15 of 16.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int64_t line_bytes = 64;

// Runs of memory that will be read soon. The microkernel prefetches one cache line of them into L2
// every few steps of k, so that the wait for memory hides behind the arithmetic.
struct LinePrefetcher {
  LinePrefetcher() = default;
  template <class T>
  LinePrefetcher(const T* first, int64_t length, int64_t runs, int64_t apart)
      : next(reinterpret_cast<std::uintptr_t>(first)) {
    const int64_t stride = apart * sizeof(T);
    const int64_t slack = (next | stride) % line_bytes == 0 ? 0 : line_bytes;
    in_run = per_run = divide_up(length * sizeof(T) + slack, line_bytes);
    lines = runs * per_run;
    to_next_run = stride - (per_run - 1) * line_bytes;
  }

  // Paces the lines over `steps` steps. Asking faster than memory answers would stall the
  // arithmetic.
  LinePrefetcher spread_over(int64_t steps) {
    period = std::clamp<int64_t>(steps / lines, 1, 8);
    return *this;
  }

  // This uses a mask instead of a branch, which would be mispredicted at the end of each run.
  HWY_INLINE void prefetch_line() {
    __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);  // NOLINT(*-int-to-ptr)
    const int64_t ends = -int64_t{--in_run == 0};
    next += line_bytes + ((to_next_run - line_bytes) & ends);
    in_run += per_run & ends;
  }

  std::uintptr_t next = 0;
  int64_t lines = 0, in_run = 0;  // The lines that are left, in all and in the current run.
  int64_t per_run = 0, to_next_run = 0;
  int64_t period = 1;  // Steps from one line to the next.
};

template <class T>
struct Tile {
  int64_t depth;
  StridedMatrix a;
  const T* b;
  int64_t b_stride;
  T* out;
  int64_t out_stride;
  bool accumulate;  // If set, the result is added to `out`.
};

// Each step of k adds an outer product: a column of a, element by element, times a row of b.
template <class T, int rows, int vectors>
HWY_NOINLINE void microkernel(const Tile<T>& tile, LinePrefetcher& shared_prefetcher) {
  constexpr hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> sums[rows][vectors];
  HWY_UNROLL(6)
  for (int r = 0; r < rows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < vectors; ++v) {
      sums[r][v] = hn::Zero(d);
      if (v * lanes<T> * sizeof(T) % line_bytes == 0)
        __builtin_prefetch(tile.out + r * tile.out_stride + v * lanes<T>, 1);
    }
  }
  const auto* a = static_cast<const T*>(tile.a.data);
  const T* b = tile.b;
  const auto step = [&]() HWY_ATTR __attribute__((always_inline)) {
    hn::Vec<decltype(d)> right[vectors];
    HWY_UNROLL(4)
    for (int v = 0; v < vectors; ++v) right[v] = hn::LoadU(d, b + v * lanes<T>);
    HWY_UNROLL(6)
    for (int r = 0; r < rows; ++r) {
      const auto factor = hn::Set(d, a[r * tile.a.row_stride]);
      HWY_UNROLL(4)
      for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, right[v], sums[r][v]);
    }
    a += tile.a.column_stride;
    b += tile.b_stride;
  };
  const int64_t fetches = std::min(tile.depth / shared_prefetcher.period, shared_prefetcher.lines);
  if (fetches > 0) {
    LinePrefetcher prefetcher = shared_prefetcher;
    for (int64_t left = fetches; left > 0; --left) {
      prefetcher.prefetch_line();
      for (int64_t wait = prefetcher.period; wait > 0; --wait) step();
    }
    shared_prefetcher.next = prefetcher.next;
    shared_prefetcher.in_run = prefetcher.in_run;
    shared_prefetcher.lines -= fetches;
  }
  for (int64_t left = tile.depth - fetches * shared_prefetcher.period; left > 0; --left) step();
  T* out = tile.out;
  const int64_t out_stride = tile.out_stride;
  const bool accumulate = tile.accumulate;
  HWY_UNROLL(6)
  for (int r = 0; r < rows; ++r, out += out_stride) {
    HWY_UNROLL(4)
    for (int v = 0; v < vectors; ++v) {
      T* to = out + v * lanes<T>;
      hn::StoreU(accumulate ? sums[r][v] + hn::LoadU(d, to) : sums[r][v], d, to);
    }
  }
}

template <class T, std::size_t... i>
constexpr auto every_tile(std::index_sequence<i...> /*all*/) {
  return std::array{microkernel<T, i / tile_vectors + 1, i % tile_vectors + 1>...};
}

// Runs the microkernel of the right size. It reads whole vectors of b, but writes only `columns`.
template <class T>
HWY_INLINE void run_tile(const Tile<T>& tile, int64_t rows, int64_t columns,
                         LinePrefetcher& prefetcher) {
  static constexpr auto tiles = every_tile<T>(std::make_index_sequence<tile_rows * tile_vectors>());
  const auto body = tiles[(rows - 1) * tile_vectors + (columns - 1) / lanes<T>];
  if (columns % lanes<T> == 0) return body(tile, prefetcher);
  constexpr int64_t width = tile_vectors * lanes<T>;
  HWY_ALIGN T whole[tile_rows * width];
  body({tile.depth, tile.a, tile.b, tile.b_stride, whole, width, false}, prefetcher);
  for (int64_t r = 0; r < rows; ++r) {
    T* to = tile.out + r * tile.out_stride;
    const T* from = whole + r * width;
    if (tile.accumulate) {
      for (int64_t c = 0; c < columns; ++c) to[c] += from[c];
    } else {
      std::memcpy(to, from, columns * sizeof(T));
    }
  }
}

constexpr int dot_rows = 5;

// Computes the dot products of `rows` rows of a with `tile_vectors` columns of b. Each must be
// dense and at least a vector long. `sums` is [tile_vectors, dot_rows].
template <class T, int rows>
HWY_NOINLINE void dot_microkernel(const T* a, int64_t a_stride, const T* const* columns,
                                  int64_t depth, T* sums) {
  constexpr hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> parts[tile_vectors][rows];
  const T* b[tile_vectors];
  HWY_UNROLL(4)
  for (int c = 0; c < tile_vectors; ++c) {
    b[c] = columns[c];
    HWY_UNROLL(5)
    for (auto& part : parts[c]) part = hn::Zero(d);
  }
  const auto step = [&](int64_t p, const auto& load) HWY_ATTR __attribute__((always_inline)) {
    hn::Vec<decltype(d)> right[tile_vectors];
    HWY_UNROLL(4)
    for (int c = 0; c < tile_vectors; ++c) right[c] = load(b[c] + p);
    HWY_UNROLL(5)
    for (int r = 0; r < rows; ++r) {
      const auto left = load(a + r * a_stride + p);
      HWY_UNROLL(4)
      for (int c = 0; c < tile_vectors; ++c) parts[c][r] = hn::MulAdd(left, right[c], parts[c][r]);
    }
  };
  // The first vector takes what would be left over at the end.
  const int64_t odd = (depth - 1) % lanes<T> + 1;
  const auto wanted = hn::FirstN(d, odd);
  step(0, [&](const T* at) HWY_ATTR { return hn::IfThenElseZero(wanted, hn::LoadU(d, at)); });
  for (int64_t p = odd; p < depth; p += lanes<T>) {
    step(p, [&](const T* at) HWY_ATTR { return hn::LoadU(d, at); });
  }
  HWY_UNROLL(4)
  for (int c = 0; c < tile_vectors; ++c) {
    HWY_UNROLL(5)
    for (int r = 0; r < rows; ++r)
      sums[c * dot_rows + r] = hn::GetLane(hn::SumOfLanes(d, parts[c][r]));
  }
}
