// The reference device's linear algebra.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/dtype.hpp"
#include "core/interruption.hpp"
#include "core/message.hpp"
#include "device/reference/interpret.hpp"

namespace tutti::detail::reference {
namespace {

using Routine = work::LinearAlgebra::Routine;
using MatrixRow = std::vector<double>;
using DenseMatrix = std::vector<MatrixRow>;

DenseMatrix identity_matrix(std::size_t n) {
  DenseMatrix result(n, MatrixRow(n));
  for (std::size_t i = 0; i < n; ++i) result[i][i] = 1;
  return result;
}

DenseMatrix transposed_matrix(const DenseMatrix& a) {
  DenseMatrix result(a.empty() ? 0 : a[0].size(), MatrixRow(a.size()));
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < result.size(); ++j) result[j][i] = a[i][j];
  }
  return result;
}

bool is_finite_row(const MatrixRow& row) {
  return std::ranges::all_of(row, [](double x) { return std::isfinite(x); });
}

double largest_magnitude(const MatrixRow& row) {
  double largest = 0;
  for (const double x : row) largest = std::max(largest, std::abs(x));
  return largest;
}

double one_norm(const DenseMatrix& a) {
  double largest = 0;
  for (const MatrixRow& column : transposed_matrix(a)) {
    double total = 0;
    for (const double x : column) total += std::abs(x);
    if (std::isnan(total)) return total;
    largest = std::max(largest, total);
  }
  return largest;
}

// Divides each row by a power of two, to a largest magnitude in [1, 2). Returns the exponents.
std::vector<int> normalise_rows(DenseMatrix& a) {
  std::vector<int> exponents;
  for (MatrixRow& row : a) {
    const double largest = largest_magnitude(row);
    exponents.push_back(largest == 0 ? 0 : std::ilogb(largest));
    for (double& x : row) x = std::ldexp(x, -exponents.back());
  }
  return exponents;
}

// Gauss-Jordan elimination with partial pivoting. It replaces `b` by the solution of a x = b, and
// returns the logarithm of the determinant. A pivot of zero leaves `b` not finite.
double eliminate(DenseMatrix a, DenseMatrix& b) {
  double logarithm = 0;
  bool negative = false;
  for (std::size_t k = 0; k < a.size(); ++k) {
    interruption_point();
    std::size_t best = k;
    for (std::size_t i = k; i < a.size(); ++i) {
      if (std::abs(a[i][k]) > std::abs(a[best][k])) best = i;
    }
    std::swap(a[k], a[best]);
    std::swap(b[k], b[best]);
    const double pivot = a[k][k];
    negative = negative != ((pivot < 0) != (best != k));
    logarithm += std::log(std::abs(pivot));
    for (double& x : a[k]) x /= pivot;
    for (double& x : b[k]) x /= pivot;
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (i == k) continue;
      const double factor = a[i][k];
      for (std::size_t j = 0; j < a.size(); ++j) a[i][j] -= factor * a[k][j];
      for (std::size_t j = 0; j < b[i].size(); ++j) b[i][j] -= factor * b[k][j];
    }
  }
  return negative ? NAN : logarithm;
}

// A matrix with its rows and columns scaled, as the test for singularity asks.
struct ScaledSystem {
  explicit ScaledSystem(DenseMatrix given) : rows(normalise_rows(given)) {
    given = transposed_matrix(given);
    columns = normalise_rows(given);
    a = transposed_matrix(given);
    DenseMatrix inverse = identity_matrix(a.size());
    logdet = eliminate(a, inverse);
    for (std::size_t i = 0; i < a.size(); ++i) logdet += (rows[i] + columns[i]) * std::numbers::ln2;
    is_singular = !(one_norm(a) * one_norm(inverse) <= work::LinearAlgebra::largest_condition);
    if (is_singular) logdet = -HUGE_VAL;
  }

  DenseMatrix solve(DenseMatrix b) const {
    if (is_singular) fail(work::LinearAlgebra::singular);
    const DenseMatrix sides = transposed_matrix(b);
    for (std::size_t i = 0; i < b.size(); ++i) {
      for (double& x : b[i]) x = std::ldexp(x, -rows[i]);
    }
    eliminate(a, b);
    for (std::size_t j = 0; j < sides.size(); ++j) {
      const bool finite = is_finite_row(sides[j]);
      for (std::size_t i = 0; i < b.size(); ++i)
        b[i][j] = finite ? std::ldexp(b[i][j], -columns[i]) : NAN;
    }
    return b;
  }

  std::vector<int> rows, columns;
  DenseMatrix a;
  double logdet;
  bool is_singular;
};

DenseMatrix cholesky_factor(const DenseMatrix& a) {
  DenseMatrix factor(a.size(), MatrixRow(a.size()));
  for (std::size_t i = 0; i < a.size(); ++i) {
    interruption_point();
    for (std::size_t j = 0; j <= i; ++j) {
      double rest = a[i][j];
      for (std::size_t k = 0; k < j; ++k) rest -= factor[i][k] * factor[j][k];
      if (i == j && !(rest > 0)) fail(work::LinearAlgebra::not_positive_definite);
      factor[i][j] = i == j ? std::sqrt(rest) : rest / factor[j][j];
    }
  }
  return factor;
}

// Jacobi's method: each rotation zeroes one pair of elements off the diagonal, and the sweeps go on
// until all of those are negligible. Returns the eigenvectors as rows, in no order.
DenseMatrix rotate_to_diagonal(DenseMatrix& a) {
  DenseMatrix vectors = identity_matrix(a.size());
  double negligible = 0;
  for (const MatrixRow& row : a) negligible = std::max(negligible, 1e-20 * largest_magnitude(row));
  for (int sweep = 0; sweep < 100; ++sweep) {
    bool rotated = false;
    for (std::size_t p = 0; p < a.size(); ++p) {
      interruption_point();
      for (std::size_t q = p + 1; q < a.size(); ++q) {
        if (!(std::abs(a[p][q]) > negligible)) continue;
        rotated = true;
        const double angle = std::atan(a[p][q] / (a[q][q] / 2 - a[p][p] / 2)) / 2;
        const auto rotate = [c = std::cos(angle), s = std::sin(angle)](double& x, double& y) {
          std::tie(x, y) = std::pair(c * x - s * y, s * x + c * y);
        };
        for (MatrixRow& row : a) rotate(row[p], row[q]);
        for (std::size_t k = 0; k < a.size(); ++k) {
          rotate(a[p][k], a[q][k]);
          rotate(vectors[p][k], vectors[q][k]);
        }
        a[p][q] = a[q][p] = 0;
      }
    }
    if (!rotated) return vectors;
  }
  fail("the eigenvalues of a matrix did not converge");
}

// Returns the eigenvalues as one row, and then the eigenvectors.
std::vector<DenseMatrix> eigenpairs(DenseMatrix a) {
  const DenseMatrix unsorted = rotate_to_diagonal(a);
  std::vector<std::size_t> order(a.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(a[i][i], i); });
  MatrixRow values;
  DenseMatrix vectors;
  for (const std::size_t i : order) {
    values.push_back(a[i][i]);
    MatrixRow& vector = vectors.emplace_back(unsorted[i]);
    const double least = work::LinearAlgebra::leading_share * largest_magnitude(vector);
    if (*std::ranges::find_if(vector, [&](double x) { return !(std::abs(x) < least); }) >= 0)
      continue;
    for (double& x : vector) x = -x;
  }
  return {{values}, transposed_matrix(vectors)};
}

std::vector<DenseMatrix> results_for(Routine routine, const DenseMatrix& a, const DenseMatrix& b) {
  switch (routine) {
    case Routine::solve: return {ScaledSystem(a).solve(b)};
    case Routine::inverse: return {ScaledSystem(a).solve(identity_matrix(a.size()))};
    case Routine::logdet: return {DenseMatrix(1, MatrixRow(1, ScaledSystem(a).logdet))};
    case Routine::cholesky: return {cholesky_factor(a)};
    case Routine::eigh: return eigenpairs(a);
  }
  broken_invariant();
}

}  // namespace

void interpret(const work::LinearAlgebra& work, std::span<void* const> buffers) {
  if (work.is_empty()) return;
  const bool solves = work.routine == Routine::solve;
  for (std::int64_t index = 0; index < work.batch; ++index) {
    const auto read = [&](const void* data, std::int64_t width, bool only_lower) {
      DenseMatrix matrix(work.n, MatrixRow(width));
      for (std::int64_t i = 0; i < work.n; ++i) {
        for (std::int64_t j = 0; j < width; ++j) {
          const std::int64_t at = only_lower && j > i ? j * width + i : i * width + j;
          matrix[i][j] = load(work.dtype, data, index * work.n * width + at).real;
        }
      }
      return matrix;
    };
    const DenseMatrix a = read(buffers[0], work.n, work.reads_only_lower());
    const DenseMatrix b = solves ? read(buffers[1], work.columns, false) : DenseMatrix();
    // For a matrix that is not finite, the identity gives the shapes to fill with NaN.
    const bool finite = std::ranges::all_of(a, is_finite_row);
    std::size_t output = solves ? 2 : 1;
    for (const DenseMatrix& result :
         results_for(work.routine, finite ? a : identity_matrix(work.n), b)) {
      std::int64_t at = index * std::ssize(result) * std::ssize(result[0]);
      for (const MatrixRow& row : result) {
        for (const double x : row)
          store(work.dtype, buffers[output], at++, Number(finite ? x : NAN));
      }
      ++output;
    }
  }
}

}  // namespace tutti::detail::reference
