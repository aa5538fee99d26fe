#include "device/cpu/libraries.hpp"

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#ifdef HAS_ONEDNN
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#endif

#include "core/message.hpp"

namespace tutti::detail::cpu {
namespace {

// A single row or column is dense either way, and its strides may say either.
bool is_transposed(const Strided& matrix, std::int64_t columns) {
  return matrix.column_stride != 1 || matrix.row_stride != columns;
}

template <class T>
void eigen_multiply(const Product& p, std::byte* /*scratch*/) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto view = [](const Strided& matrix, std::int64_t rows, std::int64_t columns,
                       const auto& body) {
    const auto* data = static_cast<const T*>(matrix.data);
    if (is_transposed(matrix, columns)) {
      body(Eigen::Map<const Matrix>(data, columns, rows).transpose());
    } else {
      body(Eigen::Map<const Matrix>(data, rows, columns));
    }
  };
  Eigen::Map<Matrix> out(static_cast<T*>(p.out), p.m, p.n);
  view(p.a, p.m, p.k,
       [&](const auto& a) { view(p.b, p.k, p.n, [&](const auto& b) { out.noalias() = a * b; }); });
}

#ifdef HAS_ONEDNN
void onednn_multiply(const Product& p, std::byte* /*scratch*/) {
  const bool flip_a = is_transposed(p.a, p.k);
  const bool flip_b = is_transposed(p.b, p.n);
  const dnnl_status_t status = dnnl_sgemm(flip_a ? 'T' : 'N', flip_b ? 'T' : 'N', p.m, p.n, p.k, 1,
                                          static_cast<const float*>(p.a.data), flip_a ? p.m : p.k,
                                          static_cast<const float*>(p.b.data), flip_b ? p.k : p.n,
                                          0, static_cast<float*>(p.out), p.n);
  if (status == dnnl_success) return;
  fail("matmul: oneDNN could not multiply [", p.m, ", ", p.k, "] by [", p.k, ", ", p.n, "]: ",
       status == dnnl_out_of_memory ? "out of memory" : cat("status ", static_cast<int>(status)));
}
#endif

}  // namespace

Multiply library_multiply(DType dtype) {
  if (dtype == DType::f64) return eigen_multiply<double>;
#ifdef HAS_ONEDNN
  return onednn_multiply;
#else
  return eigen_multiply<float>;
#endif
}

bool library_is_tuned([[maybe_unused]] DType dtype) {
#ifdef HAS_ONEDNN
  return dtype == DType::f32;
#else
  return false;
#endif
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
