// The vectorised inner loops of the CPU device, as a table of function pointers. kernels.cpp fills
// one table for each instruction set, and a device takes the best that the processor runs. No
// result depends on the address or the alignment of a buffer.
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

// Reduces [outer, length, inner] to [outer, inner]. The length must be at least one.
using ReduceKernel = void (*)(void* out, const void* in, const AxisSplit& extents);

// A view of a matrix. The strides count elements, and may be zero or negative.
struct StridedMatrix {
  const void* data;
  std::int64_t row_stride, column_stride;

  StridedMatrix transposed() const { return {data, column_stride, row_stride}; }
};

// Copies `from` into dense rows that start `to_stride` elements apart.
using CopyKernel = void (*)(void* to, std::int64_t to_stride, const StridedMatrix& from,
                            std::int64_t rows, std::int64_t columns);

// Writes the uniform numbers of device/philox.hpp for `count` positions, starting at `first`. A
// bool says whether the f32 number is at least `threshold`.
using RandomKernel = void (*)(void* out, std::uint64_t key, std::uint32_t ordinal,
                              std::uint64_t first, std::int64_t count, float threshold);

// out = a b, where a is [m, k], b is [k, n], the rows of out are dense, and no extent is zero.
struct MatmulArgs {
  std::int64_t m, k, n;
  StridedMatrix a, b;
  void* out;
  bool accumulate = false;  // If set, out += a b.
  std::int64_t out_stride = n;
};
using MatmulKernel = void (*)(const MatmulArgs& args, std::byte* scratch);
inline constexpr std::size_t matmul_scratch_bytes = 2944 << 10;

struct Frame;  // See bytecode.hpp.

struct Kernels {
  bool has_vectors() const { return vector_bytes > sizeof(float); }

  const char* name;  // Of the instruction set.
  std::size_t vector_bytes;
  // These five look up the kernel for a dtype.
  MapKernel (*map)(Fn fn, DType operands, DType result);
  ReduceKernel (*reduce)(ReduceOp reduce_op, DType dtype);
  CopyKernel (*strided_copy)(DType dtype);
  RandomKernel (*random)(DType dtype);  // bool, f32 or f64
  MatmulKernel (*matmul)(DType dtype);  // f32 or f64
  // Executes elementwise bytecode on a tile of `runs` runs of `length` elements.
  void (*interpret)(const Frame& frame, std::int64_t runs, std::int64_t length);
  // Adds partial sums in f32 to their totals in f64, and sets the partial sums to zero.
  void (*flush_sums)(double* totals, float* parts, std::int64_t count);
  // The cell must have elements.
  void (*lstm_cell)(const work::LstmCell& cell, std::span<void* const> buffers);
  // The rest work in place on one row of attention's scores, which has room for a multiple of
  // `scores_padding` elements. This gives the softmax of the scaled scores for which `seen`, if
  // given, is set. The others become zero.
  void (*softmax)(float* scores, const std::uint8_t* seen, std::int64_t count, float scale);
  // From the gradient of the weights to that of the scores.
  void (*softmax_gradient)(float* gradient, const float* weights, std::int64_t count, float scale);
  // x = kept ? x * scale : 0
  void (*drop)(float* x, const std::uint8_t* kept, std::int64_t count, float scale);
};
inline constexpr std::int64_t scores_padding = 16;

// The kernels for the widest vectors that this processor has.
const Kernels& best_kernels();

}  // namespace tutti::detail::cpu
