// The stand-in for cuBLAS: column-major matmuls, straight from the definition.
#include <cublas_v2.h>

#include <algorithm>

#include "test/cuda/stand_in/machine.hpp"

struct cublasContext {
  CUcontext context;
  CUstream stream = nullptr;
  bool has_workspace = false;
  bool tf32 = false, sums_in_f32 = false;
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

template <class T, class In, class Out>
cublasStatus_t gemm(cublasHandle_t handle, T alpha, Matrices<In> a, Matrices<In> b, T beta,
                    Matrices<Out> c, int64_t batches) {
  return with_handle(handle, [&] {
    require(sizeof(Out) > 2 || handle->sums_in_f32,
            "a matmul that may round the parts of a sum to bf16");
    require(c.rows >= 0 && c.columns >= 0 && a.columns >= 0 && batches >= 0, "a negative extent");
    a.check();
    b.check();
    c.check();
    if (c.rows == 0 || c.columns == 0 || a.columns == 0) return;  // This leaves C unwritten.
    if (!handle->has_workspace) may_block("cuBLAS without a workspace");
    // Tensor cores take bf16 at full speed only if its rows are multiples of 16 bytes apart.
    const bool is_even = (a.leading | b.leading | c.leading) % 8 == 0;
    const Cost cost{1, 2 * batches * c.rows * c.columns * a.columns,
                    sizeof(In) == 2 ? is_even : sizeof(In) == 4 && handle->tf32};
    enqueue(
        handle->stream,
        [=, context = handle->context, tf32 = handle->tf32] {
          for (int64_t batch = 0; batch < batches; ++batch) {
            const In* left = a.storage(context, batch);
            const In* right = b.storage(context, batch);
            Out* out = c.storage(context, batch);
            std::vector<T> dense(a.rows * a.columns);  // So that the inner loop runs along memory.
            for (int64_t p = 0; p < a.columns; ++p) {
              for (int64_t i = 0; i < a.rows; ++i)
                dense[p * a.rows + i] =
                    operand<T>(left[i * a.row_step() + p * a.column_step()], tf32);
            }
            for (int64_t j = 0; j < c.columns; ++j) {
              std::vector<T> totals(c.rows);
              for (int64_t p = 0; p < a.columns; ++p) {
                const T factor = operand<T>(right[p * b.row_step() + j * b.column_step()], tf32);
                for (int64_t i = 0; i < c.rows; ++i) totals[i] += dense[p * a.rows + i] * factor;
              }
              for (int64_t i = 0; i < c.rows; ++i) {
                Out& result = out[i + j * c.leading];
                result = Out(alpha * totals[i] + (beta == 0 ? 0 : beta * result));
              }
            }
          }
        },
        cost);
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
  return with_handle(handle, [&] {
    handle->sums_in_f32 = (mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) != 0;
    handle->tf32 =
        (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_TF32_TENSOR_OP_MATH;
  });
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a, cudaDataType type_a, int64_t lda,
    long long stride_a, const void* b, cudaDataType type_b, int64_t ldb, long long stride_b,
    const void* beta, void* c, cudaDataType type_c, int64_t ldc, long long stride_c,
    int64_t batches, cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  const auto with = [&]<class T, class In, class Out>(T, In, Out) {
    return gemm<T, In, Out>(
        handle, *static_cast<const T*>(alpha),
        {static_cast<const In*>(a), op_a, m, k, lda, stride_a},
        {static_cast<const In*>(b), op_b, k, n, ldb, stride_b}, *static_cast<const T*>(beta),
        {static_cast<const Out*>(c), CUBLAS_OP_N, m, n, ldc, stride_c}, batches);
  };
  const auto are = [&](cublasComputeType_t sums, cudaDataType in, cudaDataType out) {
    return compute == sums && type_a == in && type_b == in && type_c == out;
  };
  if (are(CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F)) return with(0.0, 0.0, 0.0);
  if (are(CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F)) return with(0.0F, 0.0F, 0.0F);
  if (are(CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_32F)) return with(0.0F, Bf16(), 0.0F);
  if (are(CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_16BF)) return with(0.0F, Bf16(), Bf16());
  return CUBLAS_STATUS_NOT_SUPPORTED;
}
