// The bytecode of the CPU's elementwise interpreter. bytecode_compiler.hpp translates a
// work::Elementwise into it, and simd/interpreter.hpp executes it.
//
// The interpreter runs the whole code on one block of consecutive elements, then on the next, so
// that intermediate values stay in L1. An instruction names its operands by slot. A slot is the
// address of the current block of a source, of an output, or of a temporary in scratch.
//
// The `call` instruction applies any function on any dtype, from slots to a slot. The others are a
// fast path for f32. They work on the accumulator, a block that lives in vector registers, so that
// a chain of them touches memory only for its operands. For example, relu(x + bias) is either
//   call t = add(x, bias); call y = relu(t)      or      load x; add bias; relu; store y
// Code that uses the accumulator holds a bool, a u8 or a bf16 as the f32 of the same value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "device/cpu/kernels.hpp"

namespace tutti::detail::cpu {

// The f32 elements in the accumulator. It takes half of the vector registers: 16 with AVX-512, and
// otherwise 8.
constexpr std::int64_t accumulator_size(std::size_t vector_bytes) {
  return static_cast<std::int64_t>((vector_bytes == 64 ? 16 : 8) * vector_bytes / sizeof(float));
}

struct Instruction {
  // Unless noted, x = op(x) or x = op(x, a), where x is the accumulator.
  enum class Opcode : std::uint8_t {
    call,         // a = map(b, c, d); the accumulator is lost
    load,         // x = a
    load_bytes,   // x = a, widened from bool or u8
    store,        // a = x
    store_bytes,  // a = x, narrowed to bool or u8
    load_bf16,    // x = a, widened
    store_bf16,   // a = x, which must be a bf16 already
    round_to_bf16,
    add_to,  // a += x
    neg,
    abs,
    flush_subnormal,
    relu,
    sqrt,
    add,
    sub,
    reverse_sub,  // x = a - x
    mul,
    div,
    reverse_div,  // x = a / x
    less,
    less_equal,
    greater,
    greater_equal,
    equal,
    not_equal,
    where,  // x = x ? a : b
  };
  Opcode opcode;
  std::uint8_t a = 0, b = 0, c = 0, d = 0;  // Slots.
  MapKernel map = nullptr;
};

// Where a source or an output lies in the tile that is being run. A tile is a sequence of runs of
// equal length, and the elements of a run are consecutive in memory.
struct Cursor {
  std::uint8_t slot;
  std::uint8_t element_bytes;
  bool is_read, is_written;
  std::int64_t run_stride;          // In bytes.
  std::int64_t prefetch_bytes = 0;  // How far ahead of the current block to prefetch, or 0.
  std::byte* data = nullptr;        // The first run.
  // For a broadcast source: the address of the element that its block of scratch now holds.
  const std::byte* broadcast_from = nullptr;
};

// All that the interpreter needs to run a tile.
struct Frame {
  std::span<const Instruction> code;
  // A source in `broadcast` has one element for each run, which is copied across its own block.
  std::span<Cursor> broadcast, moving;
  std::byte** slots;   // The caller points each slot at its own block before the first tile.
  std::byte* scratch;  // One block for each slot, `block_bytes` apart.
  std::int64_t block;  // In elements.
  std::int64_t block_bytes;
  bool uses_accumulator;

  std::byte* own_block(std::size_t slot) const { return scratch + slot * block_bytes; }
};

}  // namespace tutti::detail::cpu
