// The stand-in for cuBLAS and cuBLASLt: column-major matmuls, straight from the definition.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <cstring>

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
                    Matrices<Out> c, int64_t batches, const Out* bias = nullptr) {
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
              if (bias != nullptr)
                std::copy_n(reinterpret_cast<Out*>(resolve(context, bias, c.rows * sizeof(Out))),
                            c.rows, totals.begin());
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

// What cuBLASLt's descriptors hold: their attributes, or for a layout its three extents.
struct Settings {
  std::map<int, std::uint64_t> values;
};

template <class T>
cublasStatus_t create(T** made, Settings settings = {}) {
  call([&] { *made = reinterpret_cast<T*>(Handles<Settings>::add(std::move(settings))); });
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t destroy(void* handle) {
  const std::scoped_lock lock(mutex());
  Handles<Settings>::remove(static_cast<Settings*>(handle));
  return CUBLAS_STATUS_SUCCESS;
}
std::uint64_t& setting(void* handle, int which) {
  return static_cast<Settings*>(handle)->values[which];
}
cublasStatus_t set(void* handle, int which, const void* value, std::size_t bytes, bool is_wide) {
  if (bytes != (is_wide ? 8 : 4)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&setting(handle, which), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

Matrices<Bf16> matrices(const void* address, cublasLtMatrixLayout_t layout,
                        std::uint64_t operation) {
  const auto extent = [&](int which) { return static_cast<int64_t>(setting(layout, which)); };
  const bool transposed = operation == CUBLAS_OP_T;
  return {static_cast<const Bf16*>(address),
          static_cast<cublasOperation_t>(operation),
          extent(transposed ? 1 : 0),
          extent(transposed ? 0 : 1),
          extent(2),
          0};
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

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* made, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  return create(made);
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* made, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  if (type != CUDA_R_16BF) return CUBLAS_STATUS_NOT_SUPPORTED;
  return create(made, {{{0, rows}, {1, columns}, {2, static_cast<uint64_t>(leading)}}});
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* made) {
  return create(made);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy(handle);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy(handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t which,
                                              const void* value, size_t bytes) {
  return set(handle, which, value, bytes, which == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t which,
                                                    const void* value, size_t bytes) {
  return set(handle, which, value, bytes, which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

// The algorithm that it offers needs all the workspace and alignment that the preference allows.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t /*operation*/, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t results[], int* found) {
  return with_handle(reinterpret_cast<cublasHandle_t>(handle), [&] {
    may_block("cublasLtMatmulAlgoGetHeuristic");
    require(setting(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) ==
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
            "a matmul that may round the parts of a sum to bf16");
    *found =
        refuses("epilogues") || (setting(a, 2) | setting(b, 2) | setting(c, 2)) % 8 != 0 ? 0 : 1;
    const std::uint64_t alignment = setting(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
    results[0].algo.data[0] = alignment == 0 ? 256 : alignment;
    results[0].algo.data[1] = setting(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t light, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  auto* const handle = reinterpret_cast<cublasHandle_t>(light);
  const auto* bias =
      std::bit_cast<const Bf16*>(setting(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER));
  const auto left = matrices(a, a_layout, setting(operation, CUBLASLT_MATMUL_DESC_TRANSA));
  const auto right = matrices(b, b_layout, setting(operation, CUBLASLT_MATMUL_DESC_TRANSB));
  const auto out = matrices(d, d_layout, CUBLAS_OP_N);
  const cublasStatus_t status = with_handle(handle, [&] {
    require(setting(operation, CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS && c == d &&
                stream == handle->stream,
            "only a bias, in place and on the handle's stream, is played");
    require(left.rows == out.rows && left.columns == right.rows && right.columns == out.columns,
            "the layouts of a matmul do not fit");
    require(workspace_bytes >= algorithm->data[1], "too small a workspace");
    resolve(current(), workspace, workspace_bytes);
    for (const void* each : {a, b, c, static_cast<const void*>(bias)})
      require(reinterpret_cast<std::uintptr_t>(each) % algorithm->data[0] == 0,
              "a misaligned matrix");
  });
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  return gemm(handle, *static_cast<const float*>(alpha), left, right,
              *static_cast<const float*>(beta), out, 1, bias);
}
