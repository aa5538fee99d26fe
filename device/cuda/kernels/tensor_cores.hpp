// The source with which a kernel multiplies bf16 on tensor cores, by PTX's mma and ldmatrix.
//
// A warp holds a matrix of 16 rows in registers. Lane 4 g + t has rows g and g + 8 of it, and of
// every 8 columns the two from 2 t. Sums are f32 [columns / 8][4], where entry e is in the lane's
// row e / 2 and column e % 2. A left operand is u32 [columns / 16][4], with two bf16 in each. The
// right operand is a tile in shared memory, as rows of packs with one pack of padding. A block has
// 128 threads, and a tile 64 rows.
//
//   MULTIPLY_TRANSPOSED(sums, left, tile, rows, width)  sums += left tile', for so many rows
//   MULTIPLY(sums, factors, tile, rows, width)          sums += bf16(factors) tile, of f32 factors
//
// All threads of the block must reach them, and `lane` must be defined.
#pragma once

namespace tutti::detail::cuda {

extern const char* const tensor_cores;

}  // namespace tutti::detail::cuda
