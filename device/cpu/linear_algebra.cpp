// LinearAlgebra, by Eigen. Its decompositions are slow to compile, so all are in this file, and
// each is instantiated once: a matrix of either dtype is first copied to scratch, as column-major
// f64. The copy also makes a matrix's results independent of its address, and so of the team.
//
// Eigen allocates some working memory of its own as it runs. It has no way to stop a decomposition,
// so the interruption points lie between the matrices, and between blocks of right-hand sides.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/interruption.hpp"
#include "core/message.hpp"
#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {
namespace {

using Eigen::Index;
using MatrixRef = Eigen::Ref<Eigen::MatrixXd>;
using Routine = work::LinearAlgebra::Routine;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr Index block_columns = 256;  // So many right-hand sides are solved for at once.

// The power of two that brings a magnitude into [1, 2), or as near as a normal number can.
double scale_for(double largest) {
  return largest == 0 ? 1 : std::ldexp(1.0, std::clamp(-std::ilogb(largest), -1022, 1023));
}

// Replaces x by (L U)^-1 x, and returns its 1-norm. `lu` holds U, and L without its unit diagonal.
double substitute(const MatrixRef& lu, std::vector<double>& x) {
  const Index n = lu.rows();
  for (Index j = 0; j < n; ++j) {
    for (Index i = j + 1; i < n; ++i) x[i] -= lu(i, j) * x[j];
  }
  double norm = 0;
  for (Index j = n - 1; j >= 0; --j) {
    norm += std::abs(x[j] /= lu(j, j));
    for (Index i = 0; i < j; ++i) x[i] -= lu(i, j) * x[j];
  }
  return norm;
}

// Replaces x by (L U)^-T x.
void substitute_transposed(const MatrixRef& lu, std::vector<double>& x) {
  const Index n = lu.rows();
  for (Index j = 0; j < n; ++j) {
    for (Index i = 0; i < j; ++i) x[j] -= lu(i, j) * x[i];
    x[j] /= lu(j, j);
  }
  for (Index j = n - 1; j >= 0; --j) {
    for (Index i = j + 1; i < n; ++i) x[j] -= lu(i, j) * x[i];
  }
}

// Estimates the 1-norm of B = (L U)^-1 from below, in O(n^2), by Hager's method. The norm is the
// largest |B x| with |x| = 1, which a unit vector attains. Each step moves to the unit vector along
// which the gradient, B^T sign(B x), is steepest. Higham's alternating vector catches the matrices
// that mislead this ascent. Eigen's `rcond` does the same, but takes seconds more to compile.
double inverse_norm(const MatrixRef& lu) {
  const Index n = lu.rows();
  const auto size = static_cast<double>(n);
  std::vector<double> x(n);
  for (Index i = 0; i < n; ++i) x[i] = (i % 2 == 0 ? 1 : -1) * (1 + static_cast<double>(i) / size);
  const double alternating = substitute(lu, x) / (1.5 * size - 0.5);
  if (!std::isfinite(alternating)) return alternating;

  std::ranges::fill(x, 1 / size);
  double best = 0;
  for (int step = 0; step < 5; ++step) {
    const double norm = substitute(lu, x);
    if (!std::isfinite(norm)) return norm;
    if (step > 1 && norm <= best) break;
    best = std::max(best, norm);
    for (double& element : x) element = element < 0 ? -1 : 1;
    substitute_transposed(lu, x);
    const auto steepest = std::ranges::max_element(x, {}, [](double z) { return std::abs(z); });
    std::ranges::fill(x, 0);
    *steepest = 1;
  }
  return std::max(best, alternating);
}

// The LU decomposition of R A C, in place. R and C are diagonal, and scale the rows and columns by
// powers of two, as LAPACK's dgeequb does. That rounds nothing, and keeps a matrix whose rows or
// columns merely have very different units from looking singular.
class ScaledLu {
 public:
  explicit ScaledLu(MatrixRef& a) : rows_(a.rows()), columns_(a.rows()), lu_(equilibrate(a)) {}

  // A pivot of zero makes the estimate infinite or NaN.
  bool is_singular() const {
    return !(norm_ * inverse_norm(lu_.matrixLU()) <= work::LinearAlgebra::largest_condition);
  }

  double logdet() const {
    if (is_singular()) return -std::numeric_limits<double>::infinity();
    bool negative = lu_.permutationP().determinant() < 0;
    double total = 0;
    std::int64_t exponent = 0;
    for (Index i = 0; i < lu_.rows(); ++i) {
      const double pivot = lu_.matrixLU()(i, i);
      negative = negative != (pivot < 0);
      total += std::log(std::abs(pivot));
      exponent += std::ilogb(rows_[i]) + std::ilogb(columns_[i]);
    }
    return negative ? not_a_number : total - static_cast<double>(exponent) * std::numbers::ln2;
  }

  // Solves for `count` columns, as x = C (R A C)^-1 R b. `b(i, j)` gives the right-hand side, and
  // `store(i, j, value)` takes the solution. `scratch` has room for a block of columns.
  void solve(Index count, double* scratch, const auto& b, const auto& store) const {
    if (is_singular()) fail(work::LinearAlgebra::singular);
    const Index n = lu_.rows();
    const auto& pivoted = lu_.permutationP().indices();
    for (Index first = 0; first < count; first += block_columns) {
      interruption_point();
      Eigen::Map<Eigen::MatrixXd> x(scratch, n, std::min(block_columns, count - first));
      std::array<bool, block_columns> spoiled{};
      for (Index i = 0; i < n; ++i) {
        for (Index j = 0; j < x.cols(); ++j) {
          const double value = b(i, first + j);
          spoiled[j] = spoiled[j] || !std::isfinite(value);
          x(pivoted[i], j) = rows_[i] * value;
        }
      }
      lu_.matrixLU().triangularView<Eigen::UnitLower>().solveInPlace(x);
      lu_.matrixLU().triangularView<Eigen::Upper>().solveInPlace(x);
      for (Index i = 0; i < n; ++i) {
        for (Index j = 0; j < x.cols(); ++j)
          store(i, first + j, spoiled[j] ? not_a_number : columns_[i] * x(i, j));
      }
    }
  }

 private:
  MatrixRef& equilibrate(MatrixRef& a) {
    const Index n = a.rows();
    for (Index j = 0; j < n; ++j) {
      for (Index i = 0; i < n; ++i) rows_[i] = std::max(rows_[i], std::abs(a(i, j)));
    }
    for (double& scale : rows_) scale = scale_for(scale);
    for (Index j = 0; j < n; ++j) {
      double largest = 0;
      for (Index i = 0; i < n; ++i) largest = std::max(largest, std::abs(a(i, j) *= rows_[i]));
      columns_[j] = scale_for(largest);
      double total = 0;
      for (Index i = 0; i < n; ++i) total += std::abs(a(i, j) *= columns_[j]);
      norm_ = std::max(norm_, total);
    }
    return a;
  }

  std::vector<double> rows_, columns_;  // The diagonals of R and C.
  double norm_ = 0;                     // The 1-norm of R A C.
  Eigen::PartialPivLU<MatrixRef> lu_;
};

// Overwrites the lower triangle with its Cholesky factor.
void factorise_cholesky(MatrixRef& a) {
  bool is_positive = Eigen::LLT<MatrixRef>(a).info() == Eigen::Success;
  // An indefinite matrix may overflow, and Eigen lets a pivot that is NaN pass.
  for (Index i = 0; i < a.rows(); ++i) is_positive = is_positive && a(i, i) > 0;
  if (!is_positive) fail(work::LinearAlgebra::not_positive_definite);
}

// Overwrites the matrix with its eigenvectors, and writes its eigenvalues to `values`.
void diagonalise(MatrixRef& a, double* values) {
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(a);
  if (solver.info() != Eigen::Success) fail("the eigenvalues of a matrix did not converge");
  const Index n = a.rows();
  std::copy_n(solver.eigenvalues().data(), n, values);
  for (Index j = 0; j < n; ++j) {
    const std::span vector(solver.eigenvectors().data() + j * n, n);
    double largest = 0;
    for (const double element : vector) largest = std::max(largest, std::abs(element));
    const auto leading = std::ranges::find_if(vector, [&](double element) {
      return !(std::abs(element) < work::LinearAlgebra::leading_share * largest);
    });
    for (Index i = 0; i < n; ++i) a(i, j) = *leading < 0 ? -vector[i] : vector[i];
  }
}

// Copies a row-major matrix, or its lower triangle and zeros. Returns whether all of it is finite.
template <class T>
bool load_matrix(const T* from, bool only_lower, MatrixRef& a) {
  bool finite = true;
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index j = 0; j < a.cols(); ++j) {
      a(i, j) = only_lower && j > i ? 0 : from[i * a.cols() + j];
      finite = finite && std::isfinite(a(i, j));
    }
  }
  return finite;
}

// The elements of one matrix's last result.
Index result_size(const work::LinearAlgebra& w) {
  if (w.routine == Routine::logdet) return 1;
  return w.n * (w.routine == Routine::solve ? w.columns : w.n);
}

// Computes the results for matrix `index` of the batch.
template <class T>
void run_routine(const work::LinearAlgebra& w, Buffers io, Index index, double* scratch) {
  const Index n = w.n;
  Eigen::Map<Eigen::MatrixXd> copy(scratch, n, n);
  MatrixRef a(copy);
  double* const spare = scratch + n * n;
  T* const out = static_cast<T*>(io.back()) + index * result_size(w);
  T* const values = w.routine == Routine::eigh ? static_cast<T*>(io[1]) + index * n : nullptr;
  if (!load_matrix(static_cast<const T*>(io[0]) + index * n * n, w.reads_only_lower(), a)) {
    std::fill_n(out, result_size(w), static_cast<T>(not_a_number));
    if (values != nullptr) std::fill_n(values, n, static_cast<T>(not_a_number));
    return;
  }
  const Index width = w.routine == Routine::solve ? w.columns : n;
  const auto store = [&](Index i, Index j, double x) { out[i * width + j] = static_cast<T>(x); };
  switch (w.routine) {
    case Routine::solve: {
      const T* const b = static_cast<const T*>(io[1]) + index * n * width;
      return ScaledLu(a).solve(
          width, spare, [&](Index i, Index j) { return b[i * width + j]; }, store);
    }
    case Routine::inverse:
      return ScaledLu(a).solve(n, spare, [](Index i, Index j) { return i == j ? 1 : 0; }, store);
    case Routine::logdet: return store(0, 0, n == 0 ? 0 : ScaledLu(a).logdet());
    case Routine::cholesky: factorise_cholesky(a); break;
    case Routine::eigh:
      diagonalise(a, spare);
      std::transform(spare, spare + n, values, [](double x) { return static_cast<T>(x); });
      break;
  }
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j < n; ++j) store(i, j, a(i, j));
  }
}

}  // namespace

std::unique_ptr<Launch> prepare(const work::LinearAlgebra& work, Context& context) {
  if (work.is_empty()) return empty_launch();
  context.scratch.reserve(byte_count(DType::f64, Shape{work.n, work.n + block_columns}));
  const auto run = f32_or_f64(work.dtype, run_routine<float>, run_routine<double>);
  return launch_of([work, run, &scratch = context.scratch](Buffers io) {
    for (Index index = 0; index < work.batch; ++index) {
      interruption_point();
      run(work, io, index, scratch.data<double>());
    }
  });
}

}  // namespace tutti::detail::cpu
