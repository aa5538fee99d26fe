// Code for a machine whose one register, the accumulator, is a chunk of f32 elements. A chunk fits
// in the processor's vector registers, so a chain of steps touches memory only for its operands.
// A bool or a u8 is held as the f32 of the same value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "device/cpu/kernels.hpp"

namespace tutti::detail::cpu {

// Half of the vector registers: 16 with AVX-512, else 8.
constexpr int vectors_in_chunk(std::size_t vector_bytes) { return vector_bytes == 64 ? 16 : 8; }

// `a`, `b` and `c` are places: the streams, then chunks of scratch.
struct Instruction {
  enum class Code : std::uint8_t {
    load,
    load_bytes,
    store,
    store_bytes,
    add_to,  // a += accumulator
    call,    // a = map(b, c), after which the accumulator holds nothing
    neg,
    abs,
    flush_subnormal,
    relu,
    sqrt,
    add,
    sub,
    sub_from,  // a - accumulator
    mul,
    div,
    div_into,  // a / accumulator
    less,
    less_equal,
    greater,
    greater_equal,
    equal,
    not_equal,
    where,  // accumulator ? a : b
  };
  Code code;
  std::uint8_t a = 0, b = 0, c = 0;
  MapKernel map = nullptr;
};

// Rows of memory that the machine walks along. Strides and distances are in bytes.
struct RowCursor {
  enum class Use : std::uint8_t {
    read,
    spread,  // One element for each row.
    write,
    update,
  };
  Use use;
  bool bytes;  // Else f32.
  std::int64_t row_stride;
  std::int64_t ahead;  // How far on to prefetch, or 0.
  std::byte* row = nullptr;
  const std::byte* end = nullptr;  // Nothing from here on may be read.
};

struct StreamJob {
  static constexpr std::size_t most_places = 192;

  std::span<const Instruction> code;
  std::span<RowCursor> streams;  // Each is left at the row after the last.
  std::size_t places;
  std::byte* scratch;  // A chunk for each place.
};

}  // namespace tutti::detail::cpu
