// The rows of the table of work for LinearAlgebra.
#include <cmath>

#include "core/message.hpp"
#include "test/support/work_table.hpp"

namespace tutti::test {
namespace {

using Routine = detail::work::LinearAlgebra::Routine;

// Noise around the diagonal 2, 3, 4 and so on, which keeps the eigenvalues positive and apart. With
// `reversed`, the rows come in reverse order, so that elimination has to pivot.
Array spread_matrices(WorkTable& t, std::int64_t batch, std::int64_t n, bool reversed) {
  const double noise = 0.4 / std::sqrt(static_cast<double>(n + 1));
  Array a = t.reals(DType::f64, batch * n * n, -noise, noise);
  for (std::int64_t row = 0; row < batch * n; ++row) {
    const std::int64_t column = reversed ? n - 1 - row % n : row % n;
    a.values<double>()[row * n + column] += static_cast<double>(column + 2);
  }
  return a;
}

void add_routine(WorkTable& t, const detail::work::LinearAlgebra& w, const Array& a,
                 const char* note) {
  const auto& [routine, dtype, batch, n, columns] = w;
  const double slack = dtype == DType::f32 ? 1 : 8.0 * static_cast<double>(n + 1);
  WorkCase c{detail::cat(detail::work::LinearAlgebra::names[static_cast<std::size_t>(routine)], " ",
                         dtype, " ", batch, " x ", n, note),
             w,
             {a.astype(dtype)},
             {},
             {slack, slack}};
  if (routine == Routine::solve) c.inputs.push_back(t.ordinary(dtype, batch * n * columns));
  if (routine == Routine::eigh) c.outputs.push_back({dtype, batch * n});
  const std::int64_t width = routine == Routine::solve ? columns : n;
  c.outputs.push_back({dtype, routine == Routine::logdet ? batch : batch * n * width});
  t.cases.push_back(std::move(c));
}

}  // namespace

void add_linear_algebra_cases(WorkTable& table) {
  using enum Routine;
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Routine routine : {solve, inverse, logdet, cholesky, eigh}) {
      const bool pivots = routine != cholesky && routine != eigh;
      // From 33 on, Eigen works in blocks.
      for (const auto& [batch, n] : {std::pair{0, 3}, {2, 0}, {3, 1}, {5, 2}, {2, 5}, {1, 37}}) {
        add_routine(table, {routine, dtype, batch, n, n == 5 ? 300 : 3},
                    spread_matrices(table, batch, n, pivots), "");
      }
      Array special = spread_matrices(table, 4, 2, false);
      special.values<double>()[1] = NAN;  // Above the diagonal.
      special.values<double>()[6] = NAN;
      special.values<double>()[11] = HUGE_VAL;
      add_routine(table, {routine, dtype, 4, 2, 1}, special, ", special");
      add_routine(table, {routine, dtype, 1, 3, 1}, zeros<double>({9}), ", zeros");
      add_routine(table, {routine, dtype, 1, 3, 1}, array<double>({9}, {1, 2, 3, 4, 5, 6, 7, 8, 9}),
                  ", singular and indefinite");
    }
  }
}

}  // namespace tutti::test
