#include "device/cpu/eigen_matmul.hpp"

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

namespace tutti::detail::cpu {
namespace {

template <class T>
void eigen_matmul(const MatmulArgs& p, std::byte* /*scratch*/) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto view = [](const StridedMatrix& matrix, std::int64_t rows, std::int64_t columns,
                       const auto& body) {
    const auto* data = static_cast<const T*>(matrix.data);
    using Rows = Eigen::Map<const Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;
    if (matrix.column_stride != 1) {
      body(Rows(data, columns, rows, matrix.column_stride).transpose());
    } else {
      body(Rows(data, rows, columns, std::max(matrix.row_stride, columns)));
    }
  };
  Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>> out(static_cast<T*>(p.out), p.m, p.n,
                                                                 p.out_stride);
  if (!p.accumulate) out.setZero();
  view(p.a, p.m, p.k,
       [&](const auto& a) { view(p.b, p.k, p.n, [&](const auto& b) { out.noalias() += a * b; }); });
}

}  // namespace

MatmulKernel find_eigen_matmul(DType dtype) {
  return f32_or_f64(dtype, eigen_matmul<float>, eigen_matmul<double>);
}

}  // namespace tutti::detail::cpu
