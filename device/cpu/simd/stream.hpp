// Part of kernels.cpp: the machine of device/cpu/stream.hpp.

#if HWY_TARGET == HWY_SCALAR
constexpr RunStreams run_streams = nullptr;
#else
constexpr int chunk_vectors = vectors_in_chunk(lanes<float> * sizeof(float));
constexpr int64_t chunk = chunk_vectors * lanes<float>;
constexpr hn::Rebind<std::uint8_t, decltype(f32)> u8;

// Does `statement` for each vector `x` of the accumulator; `at` is its first element.
#define TUTTI_EACH(statement)                             \
  HWY_UNROLL(16)                                          \
  for (int v = 0; v < chunk_vectors; ++v) {               \
    Floats& x = accumulator[v];                           \
    [[maybe_unused]] const int64_t at = v * lanes<float>; \
    statement;                                            \
  }                                                       \
  break

HWY_INLINE Floats truth(hn::Mask<decltype(f32)> mask) { return hn::IfThenElseZero(mask, splat(1)); }

HWY_INLINE void run_chunk(std::span<const Instruction> code, std::byte* const* places) {
  using enum Instruction::Code;
  Floats accumulator[chunk_vectors];
  HWY_UNROLL(16)
  for (Floats& x : accumulator) x = splat(0);
  for (const Instruction& i : code) {
    auto* a = reinterpret_cast<float*>(places[i.a]);
    auto* bytes = reinterpret_cast<std::uint8_t*>(a);
    switch (i.code) {
      case load: TUTTI_EACH(x = hn::LoadU(f32, a + at));
      case load_bytes:
        TUTTI_EACH(x = hn::ConvertTo(f32, hn::PromoteTo(i32, hn::LoadU(u8, bytes + at))));
      case store: TUTTI_EACH(hn::StoreU(x, f32, a + at));
      case store_bytes: TUTTI_EACH(hn::StoreU(hn::DemoteTo(u8, hn::NearestInt(x)), u8, bytes + at));
      case add_to: TUTTI_EACH(hn::StoreU(x + hn::LoadU(f32, a + at), f32, a + at));
      case call: i.map(a, places[i.b], places[i.c], nullptr, chunk); TUTTI_EACH(x = splat(0));
      case neg: TUTTI_EACH(x = hn::Neg(x));
      case abs: TUTTI_EACH(x = hn::Abs(x));
      case flush_subnormal: TUTTI_EACH(x = hn::IfThenZeroElse(hn::Abs(x) < splat(0x1p-126F), x));
      case relu: TUTTI_EACH(x = hn::IfThenZeroElse(x < splat(0), x));
      case sqrt: TUTTI_EACH(x = hn::Sqrt(x));
      case add: TUTTI_EACH(x = x + hn::LoadU(f32, a + at));
      case sub: TUTTI_EACH(x = x - hn::LoadU(f32, a + at));
      case sub_from: TUTTI_EACH(x = hn::LoadU(f32, a + at) - x);
      case mul: TUTTI_EACH(x = x * hn::LoadU(f32, a + at));
      case div: TUTTI_EACH(x = x / hn::LoadU(f32, a + at));
      case div_into: TUTTI_EACH(x = hn::LoadU(f32, a + at) / x);
      case less: TUTTI_EACH(x = truth(x < hn::LoadU(f32, a + at)));
      case less_equal: TUTTI_EACH(x = truth(x <= hn::LoadU(f32, a + at)));
      case greater: TUTTI_EACH(x = truth(x > hn::LoadU(f32, a + at)));
      case greater_equal: TUTTI_EACH(x = truth(x >= hn::LoadU(f32, a + at)));
      case equal: TUTTI_EACH(x = truth(x == hn::LoadU(f32, a + at)));
      case not_equal: TUTTI_EACH(x = truth(hn::Not(x == hn::LoadU(f32, a + at))));
      case where:
        const auto* b = reinterpret_cast<const float*>(places[i.b]);
        TUTTI_EACH(
            x = hn::IfThenElse(x == splat(0), hn::LoadU(f32, b + at), hn::LoadU(f32, a + at)));
    }
  }
}
#undef TUTTI_EACH

class StreamRunner {
 public:
  explicit StreamRunner(const StreamJob& job) : job_(job) {
    for (std::size_t p = 0; p < job.places; ++p) places_[p] = own_chunk(p);
    for (std::size_t s = 0; s < job.streams.size(); ++s) {
      if (job.streams[s].use != RowCursor::Use::spread) walking_[walking_count_++] = s;
    }
  }

  HWY_INLINE void run_row(int64_t width, bool first) {
    for (std::size_t s = 0; s < job_.streams.size(); ++s) {
      const RowCursor& stream = job_.streams[s];
      if (stream.use == RowCursor::Use::spread && (first || stream.row_stride != 0)) spread(s);
    }
    for (int64_t column = 0; column < width; column += chunk) {
      point_at(column);
      if (column + chunk > width) stage(width - column);
      run_chunk(job_.code, places_);
      if (column + chunk > width) unstage(column, width - column);
    }
    for (RowCursor& stream : job_.streams) stream.row += stream.row_stride;
  }

 private:
  std::byte* own_chunk(std::size_t place) const {
    return job_.scratch + place * chunk * sizeof(float);
  }
  static int64_t size_in(const RowCursor& stream) { return stream.bytes ? 1 : sizeof(float); }
  static void copy(std::byte* to, const std::byte* from, int64_t bytes) {
    copy_row(reinterpret_cast<std::uint8_t*>(to), reinterpret_cast<const std::uint8_t*>(from),
             bytes);
  }

  void spread(std::size_t s) const {
    const RowCursor& stream = job_.streams[s];
    const Floats value = splat(stream.bytes ? static_cast<float>(std::to_integer<int>(*stream.row))
                                            : *reinterpret_cast<const float*>(stream.row));
    for (int64_t at = 0; at < chunk; at += lanes<float>)
      hn::Store(value, f32, reinterpret_cast<float*>(own_chunk(s)) + at);
  }

  HWY_INLINE void point_at(int64_t column) {
    for (const std::size_t s : std::span(walking_, walking_count_)) {
      const RowCursor& stream = job_.streams[s];
      places_[s] = stream.row + column * size_in(stream);
      if (stream.ahead == 0) continue;
      // The hardware would fetch ahead too, but loses the trail at the end of each page.
      const std::byte* soon = places_[s] + stream.ahead;
      HWY_UNROLL(16)
      for (int64_t at = 0; at < chunk * int64_t{sizeof(float)}; at += 64) {
        __builtin_prefetch(soon + at);
      }
    }
  }

  // The last chunk of a row may read on into the next, but must write nothing there.
  void stage(int64_t count) {
    for (const std::size_t s : std::span(walking_, walking_count_)) {
      const RowCursor& stream = job_.streams[s];
      if (stream.use == RowCursor::Use::read && stream.end - places_[s] >= chunk * size_in(stream))
        continue;
      if (stream.use != RowCursor::Use::write)
        copy(own_chunk(s), places_[s], count * size_in(stream));
      places_[s] = own_chunk(s);
    }
  }

  void unstage(int64_t column, int64_t count) const {
    for (std::size_t s = 0; s < job_.streams.size(); ++s) {
      const RowCursor& stream = job_.streams[s];
      if (stream.use == RowCursor::Use::write || stream.use == RowCursor::Use::update)
        copy(stream.row + column * size_in(stream), own_chunk(s), count * size_in(stream));
    }
  }

  const StreamJob job_;
  std::byte* places_[StreamJob::most_places];
  std::uint8_t walking_[StreamJob::most_places];  // The streams that move along a row.
  std::size_t walking_count_ = 0;
};

void run_streams(const StreamJob& job, int64_t rows, int64_t width) {
  StreamRunner runner(job);
  for (int64_t row = 0; row < rows; ++row) runner.run_row(width, row == 0);
}
#endif
