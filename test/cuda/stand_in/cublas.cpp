// The stand-in for cuBLAS: column-major matmuls, straight from the definition.
#include <cublas_v2.h>

#include <algorithm>

#include "test/cuda/stand_in/machine.hpp"

struct cublasContext {
  CUcontext context;
  CUstream stream = nullptr;
  bool has_workspace = false;
  bool tf32 = false;
};

namespace stand_in {
namespace {

cublasStatus_t with_handle(cublasHandle_t handle, const std::function<void()>& body) {
  const CUresult result = call([&] {
    require(Handles<cublasContext>::get(handle).context == current(),
            "a cuBLAS handle of another context");
    body();
  });
  return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// `rows` and `columns` are those after the operation.
template <class T>
struct Matrices {
  const T* address;
  cublasOperation_t operation;
  int64_t rows, columns, leading;
  long long stride;

  int64_t row_step() const { return operation == CUBLAS_OP_N ? 1 : leading; }
  int64_t column_step() const { return operation == CUBLAS_OP_N ? leading : 1; }
  void check() const {
    require(leading >= std::max<int64_t>(1, operation == CUBLAS_OP_N ? rows : columns),
            "a leading dimension is too small");
  }
  T* storage(CUcontext context, int64_t batch) const {
    const int64_t last = (rows - 1) * row_step() + (columns - 1) * column_step();
    return reinterpret_cast<T*>(resolve(context, address + batch * stride, (last + 1) * sizeof(T)));
  }
};

template <class T>
cublasStatus_t gemm(cublasHandle_t handle, T alpha, Matrices<T> a, Matrices<T> b, T beta,
                    Matrices<T> c, int64_t batches) {
  return with_handle(handle, [&] {
    require(c.rows >= 0 && c.columns >= 0 && a.columns >= 0 && batches >= 0, "a negative extent");
    for (const auto& matrices : {a, b, c}) matrices.check();
    if (c.rows == 0 || c.columns == 0 || a.columns == 0) return;  // This leaves C unwritten.
    if (!handle->has_workspace) may_block("cuBLAS without a workspace");
    enqueue(handle->stream, [=, context = handle->context, tf32 = handle->tf32] {
      for (int64_t batch = 0; batch < batches; ++batch) {
        const T* left = a.storage(context, batch);
        const T* right = b.storage(context, batch);
        T* out = c.storage(context, batch);
        std::vector<T> dense(a.rows * a.columns);  // So that the inner loop runs along memory.
        for (int64_t p = 0; p < a.columns; ++p) {
          for (int64_t i = 0; i < a.rows; ++i)
            dense[p * a.rows + i] = operand(left[i * a.row_step() + p * a.column_step()], tf32);
        }
        for (int64_t j = 0; j < c.columns; ++j) {
          std::vector<T> totals(c.rows);
          for (int64_t p = 0; p < a.columns; ++p) {
            const T factor = operand(right[p * b.row_step() + j * b.column_step()], tf32);
            for (int64_t i = 0; i < c.rows; ++i) totals[i] += dense[p * a.rows + i] * factor;
          }
          for (int64_t i = 0; i < c.rows; ++i) {
            T& result = out[i + j * c.leading];
            result = alpha * totals[i] + (beta == 0 ? 0 : beta * result);
          }
        }
      }
    });
  });
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "an error of the stand-in cuBLAS";
}

cublasStatus_t cublasGetProperty(libraryPropertyType /*which*/, int* value) {
  *value = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const CUresult result = call_in_context([&] {
    may_block("cublasCreate");
    *handle = Handles<cublasContext>::add({current()});
  });
  return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return with_handle(handle, [&] { Handles<cublasContext>::remove(handle); });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return with_handle(handle, [&] {
    handle->stream = &stream_in_context(stream);
    handle->has_workspace = false;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return with_handle(handle, [&] {
    resolve(current(), workspace, bytes);
    require(reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0, "a misaligned workspace");
    handle->has_workspace = true;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return with_handle(handle, [&] { handle->tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH; });
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define DEFINE_GEMM(name, T)                                                                       \
  cublasStatus_t name(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,       \
                      int64_t m, int64_t n, int64_t k, const T* alpha, const T* a, int64_t lda,    \
                      long long stride_a, const T* b, int64_t ldb, long long stride_b,             \
                      const T* beta, T* c, int64_t ldc, long long stride_c, int64_t batches) {     \
    return gemm<T>(handle, *alpha, {a, op_a, m, k, lda, stride_a}, {b, op_b, k, n, ldb, stride_b}, \
                   *beta, {c, CUBLAS_OP_N, m, n, ldc, stride_c}, batches);                         \
  }
// NOLINTEND(bugprone-macro-parentheses)
DEFINE_GEMM(cublasSgemmStridedBatched_64, float)
DEFINE_GEMM(cublasDgemmStridedBatched_64, double)
