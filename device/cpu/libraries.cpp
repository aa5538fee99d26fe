#include "device/cpu/libraries.hpp"

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#ifdef HAS_ONEDNN
#include <omp.h>
#endif

namespace tutti::detail::cpu {
namespace {

template <class T>
void eigen_multiply(const Product& p, std::byte* /*scratch*/) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto view = [](const Strided& matrix, std::int64_t rows, std::int64_t columns,
                       const auto& body) {
    const auto* data = static_cast<const T*>(matrix.data);
    using Rows = Eigen::Map<const Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;
    if (matrix.column_stride != 1) {
      body(Rows(data, columns, rows, matrix.column_stride).transpose());
    } else {
      body(Rows(data, rows, columns, std::max(matrix.row_stride, columns)));
    }
  };
  Eigen::Map<Matrix> out(static_cast<T*>(p.out), p.m, p.n);
  if (!p.adds) out.setZero();
  view(p.a, p.m, p.k,
       [&](const auto& a) { view(p.b, p.k, p.n, [&](const auto& b) { out.noalias() += a * b; }); });
}

}  // namespace

Multiply library_multiply(DType dtype) {
  return dtype == DType::f32 ? eigen_multiply<float> : eigen_multiply<double>;
}

int exchange_library_threads([[maybe_unused]] int count) noexcept {
#ifdef HAS_ONEDNN
  const int old = omp_get_max_threads();
  if (old != count) omp_set_num_threads(count);
  return old;
#else
  return 1;
#endif
}

}  // namespace tutti::detail::cpu
