// Part of kernels.cpp: executes the elementwise bytecode of device/cpu/bytecode.hpp.

constexpr int64_t accumulator_elements = accumulator_size(lanes<float> * sizeof(float));
constexpr int accumulator_vectors = accumulator_elements / lanes<float>;
constexpr hn::Rebind<std::uint8_t, decltype(f32)> u8;

// Does `statement` for each vector `x` of the accumulator; `at` is the index of its first element.
#define TUTTI_EACH(statement)                             \
  HWY_UNROLL(16)                                          \
  for (int v = 0; v < accumulator_vectors; ++v) {         \
    Floats& x = accumulator[v];                           \
    [[maybe_unused]] const int64_t at = v * lanes<float>; \
    statement;                                            \
  }                                                       \
  break

HWY_INLINE Floats truth(hn::Mask<decltype(f32)> mask) { return hn::IfThenElseZero(mask, splat(1)); }

// A `call` takes `count` elements. Every other instruction takes a whole accumulator.
HWY_INLINE void execute(std::span<const Instruction> code, std::byte* const* slots, int64_t count) {
  using enum Instruction::Opcode;
  Floats accumulator[accumulator_vectors];
  HWY_UNROLL(16)
  for (Floats& x : accumulator) x = splat(0);
  for (const Instruction& i : code) {
    auto* a = reinterpret_cast<float*>(slots[i.a]);
    auto* bytes = reinterpret_cast<std::uint8_t*>(a);
    auto* halves = reinterpret_cast<std::uint16_t*>(a);
    switch (i.opcode) {
      // Overwriting the accumulator saves the compiler from spilling it around the call.
      case call: i.map(a, slots[i.b], slots[i.c], slots[i.d], count); TUTTI_EACH(x = splat(0));
      case load: TUTTI_EACH(x = hn::LoadU(f32, a + at));
      case load_bytes:
        TUTTI_EACH(x = hn::ConvertTo(f32, hn::PromoteTo(i32, hn::LoadU(u8, bytes + at))));
      case store: TUTTI_EACH(hn::StoreU(x, f32, a + at));
      case store_bytes: TUTTI_EACH(hn::StoreU(hn::DemoteTo(u8, hn::NearestInt(x)), u8, bytes + at));
      case load_bf16: TUTTI_EACH(x = load_floats(halves + at));
      case store_bf16: TUTTI_EACH(store_exactly(x, halves + at));
      case round_to_bf16: TUTTI_EACH(x = rounded_to_bf16(x));
      case add_to: TUTTI_EACH(hn::StoreU(x + hn::LoadU(f32, a + at), f32, a + at));
      case neg: TUTTI_EACH(x = hn::Neg(x));
      case abs: TUTTI_EACH(x = hn::Abs(x));
      case flush_subnormal: TUTTI_EACH(x = hn::IfThenZeroElse(hn::Abs(x) < splat(0x1p-126F), x));
      case relu: TUTTI_EACH(x = hn::IfThenZeroElse(x < splat(0), x));
      case sqrt: TUTTI_EACH(x = hn::Sqrt(x));
      case add: TUTTI_EACH(x = x + hn::LoadU(f32, a + at));
      case sub: TUTTI_EACH(x = x - hn::LoadU(f32, a + at));
      case reverse_sub: TUTTI_EACH(x = hn::LoadU(f32, a + at) - x);
      case mul: TUTTI_EACH(x = x * hn::LoadU(f32, a + at));
      case div: TUTTI_EACH(x = x / hn::LoadU(f32, a + at));
      case reverse_div: TUTTI_EACH(x = hn::LoadU(f32, a + at) / x);
      case less: TUTTI_EACH(x = truth(x < hn::LoadU(f32, a + at)));
      case less_equal: TUTTI_EACH(x = truth(x <= hn::LoadU(f32, a + at)));
      case greater: TUTTI_EACH(x = truth(x > hn::LoadU(f32, a + at)));
      case greater_equal: TUTTI_EACH(x = truth(x >= hn::LoadU(f32, a + at)));
      case equal: TUTTI_EACH(x = truth(x == hn::LoadU(f32, a + at)));
      case not_equal: TUTTI_EACH(x = truth(hn::Not(x == hn::LoadU(f32, a + at))));
      case where:
        const auto* b = reinterpret_cast<const float*>(slots[i.b]);
        TUTTI_EACH(
            x = hn::IfThenElse(x == splat(0), hn::LoadU(f32, b + at), hn::LoadU(f32, a + at)));
    }
  }
}
#undef TUTTI_EACH

// Fills the source's own block with the element at `from`, unless it holds that one already.
HWY_INLINE void broadcast_element(const Frame& frame, Cursor& source, const std::byte* from) {
  if (std::exchange(source.broadcast_from, from) == from) return;
  const auto repeated = [&]<class T>(T element) {
    std::memcpy(&element, from, sizeof element);
    return element * (~std::uint64_t{0} / std::numeric_limits<T>::max());  // 0x0101... for a byte
  };
  const std::uint64_t word = source.element_bytes == 4   ? repeated(std::uint32_t{})
                             : source.element_bytes == 2 ? repeated(std::uint16_t{})
                             : source.element_bytes == 1 ? repeated(std::uint8_t{})
                                                         : repeated(std::uint64_t{});
  constexpr hn::ScalableTag<std::uint64_t> words;
  auto* to = reinterpret_cast<std::uint64_t*>(frame.own_block(source.slot));
  const int64_t count = divide_up(frame.block * source.element_bytes, sizeof word);
  HWY_UNROLL(8)
  for (int64_t at = 0; at < count; at += lanes<std::uint64_t>)
    hn::Store(hn::Set(words, word), words, to + at);
}

HWY_INLINE std::byte* address_of(const Cursor& cursor, int64_t run, int64_t first) {
  return cursor.data + run * cursor.run_stride + first * cursor.element_bytes;
}

HWY_INLINE void copy_elements(const Cursor& cursor, void* to, const void* from, int64_t count) {
  copy_row(static_cast<std::uint8_t*>(to), static_cast<const std::uint8_t*>(from),
           count * cursor.element_bytes);
}

// The accumulator always takes a whole block, so the `count` elements at the end of a run are
// staged in scratch. A source needs no staging if its `later_runs` cover what is read in excess.
HWY_INLINE void stage_tail(const Frame& frame, int64_t count, int64_t later_runs) {
  for (const Cursor& c : frame.moving) {
    const int64_t excess = (frame.block - count) * c.element_bytes;
    if (!c.is_written && later_runs * c.run_stride >= excess) continue;
    if (c.is_read) copy_elements(c, frame.own_block(c.slot), frame.slots[c.slot], count);
    frame.slots[c.slot] = frame.own_block(c.slot);
  }
}

void interpret(const Frame& shared_frame, int64_t runs, int64_t length) {
  const Frame frame = shared_frame;  // No store in the loops can alias a local copy.
  for (int64_t run = 0; run < runs; ++run) {
    for (Cursor& c : frame.broadcast) broadcast_element(frame, c, address_of(c, run, 0));
    for (int64_t first = 0; first < length; first += frame.block) {
      for (const Cursor& c : frame.moving) {
        const std::byte* block = frame.slots[c.slot] = address_of(c, run, first);
        if (c.prefetch_bytes == 0) continue;
        // The hardware prefetches too, but stops at the end of each page.
        for (int64_t pair = 0; pair < c.element_bytes; pair += 2) {
          HWY_UNROLL(8)
          for (int64_t at = 0; at < accumulator_elements * 2; at += 64)
            __builtin_prefetch(block + c.prefetch_bytes + pair * accumulator_elements + at);
        }
      }
      const int64_t count = std::min(frame.block, length - first);
      const bool staged = count < frame.block && frame.uses_accumulator;
      if (staged) stage_tail(frame, count, runs - 1 - run);
      execute(frame.code, frame.slots, staged ? frame.block : count);
      if (!staged) continue;
      for (const Cursor& c : frame.moving) {
        if (c.is_written) copy_elements(c, address_of(c, run, first), frame.slots[c.slot], count);
      }
    }
  }
}
