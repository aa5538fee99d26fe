// The Work for linear algebra, with the rules that every implementation of it must follow.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "tutti/array.hpp"

namespace tutti::detail::work {

// One routine on each matrix of a, which is [batch, n, n]. The dtype is f32 or f64, and both are
// computed in f64. Only a CPU device is given this: a GPU's worker copies the operands to the CPU.
//
// A matrix with a NaN or an infinity among the elements that are read gives NaN in all its results.
// So does such a column of b, in its column of x. If the outputs are empty, nothing is checked.
struct LinearAlgebra {
  enum class Routine : std::uint8_t {
    solve,     // (a, b) -> x, where a x = b. Both are [batch, n, columns]. Throws if a is singular.
    inverse,   // (a) -> [batch, n, n]. Throws if a is singular.
    logdet,    // (a) -> [batch]. It is -inf if a is singular, and NaN for a negative determinant.
    cholesky,  // (a) -> the lower factor, zeros above. Throws unless a is positive definite.
    eigh,      // (a) -> (the eigenvalues [batch, n], ascending; the eigenvectors, as columns)
  };
  static constexpr std::array names{"solve", "inverse", "logdet", "cholesky", "eigh"};

  // Rounding seldom leaves a pivot of exactly zero. So a matrix counts as singular if its condition
  // number in the 1-norm exceeds this, which leaves no digit of an answer certain. That is measured
  // once its rows, and then its columns, are scaled to have a largest magnitude in [1, 2).
  static constexpr double largest_condition = 1 / std::numeric_limits<double>::epsilon();
  // In an eigenvector, the first element whose magnitude is at least this share of the largest is
  // positive. With a share of 1, rounding would choose the sign of a vector such as (1, -1).
  static constexpr double leading_share = 0.999;

  static constexpr const char* singular =
      "a matrix is singular, or so nearly that no digit of the answer would be right; add a small "
      "multiple of the identity to it";
  static constexpr const char* not_positive_definite =
      "a matrix is not positive definite; if it should be, add a small multiple of the identity "
      "to it, or build it in f64";

  Routine routine;
  DType dtype;
  std::int64_t batch, n, columns;

  bool reads_only_lower() const { return routine == Routine::cholesky || routine == Routine::eigh; }
  bool is_empty() const {
    return batch == 0 || (n == 0 && routine != Routine::logdet) ||
           (columns == 0 && routine == Routine::solve);
  }
};

}  // namespace tutti::detail::work
