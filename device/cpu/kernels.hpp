// The inner loops of the CPU device, at one vector width. No result depends on an address.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/reduce_op.hpp"
#include "core/shape.hpp"
#include "ir/work.hpp"

namespace tutti::detail::cpu {

// out[i] = fn(a[i], b[i], c[i]). `out` may be the same as an operand whose elements are as large.
using Map = void (*)(void* out, const void* a, const void* b, const void* c, std::int64_t count);

// [outer, length, inner] -> [outer, inner], for a length of at least one.
using Reduce = void (*)(void* out, const void* in, const AroundAxis& extents);

// A matrix whose strides, in elements, may be anything.
struct Strided {
  const void* data;
  std::int64_t row_stride, column_stride;

  Strided transposed() const { return {data, column_stride, row_stride}; }
};

// Copies `from` to rows that lie `to_stride` elements apart.
using Gather = void (*)(void* to, std::int64_t to_stride, const Strided& from, std::int64_t rows,
                        std::int64_t columns);

// The numbers of device/philox.hpp, at `count` positions from `first`.
using Random = void (*)(void* out, std::uint64_t key, std::uint32_t ordinal, std::uint64_t first,
                        std::int64_t count);

// out = a b, where a is [m, k], b is [k, n], out is dense, and no extent is zero.
struct Product {
  std::int64_t m, k, n;
  Strided a, b;
  void* out;
  bool adds = false;  // To what `out` holds.
};
using Multiply = void (*)(const Product& product, std::byte* scratch);
inline constexpr std::size_t multiply_scratch_bytes = 2944 << 10;

// Runs the job's code along `rows` rows of `width` elements. See stream.hpp.
struct StreamJob;
using RunStreams = void (*)(const StreamJob& job, std::int64_t rows, std::int64_t width);

struct Kernels {
  const char* name;
  std::size_t vector_bytes;
  Map (*map)(Fn fn, DType operands, DType result);
  Reduce (*reduce)(ReduceOp reduce_op, DType dtype);
  Gather (*gather)(DType dtype);
  Random (*random)(DType dtype);
  Multiply (*multiply)(DType dtype);  // f32 or f64
  RunStreams run_streams;             // Null if there are no vectors.
  // Adds the parts to the totals, and sets them to zero.
  void (*drain)(double* totals, float* parts, std::int64_t count);
  void (*lstm_cell)(const work::LstmCell& cell, std::span<void* const> buffers);  // Not empty.
};

// The widest that this machine runs.
const Kernels& best_kernels();

}  // namespace tutti::detail::cpu
