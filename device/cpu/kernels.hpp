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
using MapKernel = void (*)(void* out, const void* a, const void* b, const void* c,
                           std::int64_t count);

// [outer, length, inner] -> [outer, inner], for a length of at least one.
using ReduceKernel = void (*)(void* out, const void* in, const AroundAxis& extents);

// A matrix whose strides, in elements, may be anything.
struct StridedMatrix {
  const void* data;
  std::int64_t row_stride, column_stride;

  StridedMatrix transposed() const { return {data, column_stride, row_stride}; }
};

// Copies `from` to rows that lie `to_stride` elements apart.
using CopyKernel = void (*)(void* to, std::int64_t to_stride, const StridedMatrix& from,
                            std::int64_t rows, std::int64_t columns);

// The numbers of device/philox.hpp, at `count` positions from `first`.
using RandomKernel = void (*)(void* out, std::uint64_t key, std::uint32_t ordinal,
                              std::uint64_t first, std::int64_t count);

// out = a b, where a is [m, k], b is [k, n], out is dense, and no extent is zero.
struct MatmulArgs {
  std::int64_t m, k, n;
  StridedMatrix a, b;
  void* out;
  bool adds = false;  // To what `out` holds.
};
using MatmulKernel = void (*)(const MatmulArgs& args, std::byte* scratch);
inline constexpr std::size_t matmul_scratch_bytes = 2944 << 10;

// Runs the job's code along `rows` rows of `width` elements. See stream.hpp.
struct StreamJob;
using RunStreams = void (*)(const StreamJob& job, std::int64_t rows, std::int64_t width);

struct Kernels {
  const char* name;
  std::size_t vector_bytes;
  MapKernel (*map)(Fn fn, DType operands, DType result);
  ReduceKernel (*reduce)(ReduceOp reduce_op, DType dtype);
  CopyKernel (*strided_copy)(DType dtype);
  RandomKernel (*random)(DType dtype);
  MatmulKernel (*matmul)(DType dtype);  // f32 or f64
  RunStreams run_streams;               // Null if there are no vectors.
  // Adds the parts to the totals, and sets them to zero.
  void (*flush_sums)(double* totals, float* parts, std::int64_t count);
  void (*lstm_cell)(const work::LstmCell& cell, std::span<void* const> buffers);  // Not empty.
};

// The widest that this machine runs.
const Kernels& best_kernels();

}  // namespace tutti::detail::cpu
