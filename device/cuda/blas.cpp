#include "device/cuda/blas.hpp"

namespace tutti::detail::cuda {
namespace {

// This is the size that NVIDIA advises for its largest GPUs. Given a workspace of its own, cuBLAS
// allocates nothing during a recording, and gives the same bits on every run.
constexpr std::size_t workspace_bytes = 32 << 20;

// cuBLAS is column-major, so it sees each row-major matrix transposed. To get C = A B it is asked
// for C' = B' A', where ' is the transpose.
template <class T>
void multiply(auto gemm, cublasHandle_t handle, const work::Matmul& work,
              std::span<void* const> buffers) {
  const auto& [dtype, batch, m, k, n, transpose_a, transpose_b, accumulate, dense] = work;
  const auto flag = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const T one = 1;
  const T kept = accumulate ? 1 : 0;
  check(gemm(handle, flag(transpose_b), flag(transpose_a), n, m, k, &one,    //
             static_cast<const T*>(buffers[1]), transpose_b ? k : n, k * n,  //
             static_cast<const T*>(buffers[0]), transpose_a ? m : k, m * k,  //
             &kept, static_cast<T*>(buffers[2]), n, m * n, batch),
        "multiply matrices");
}

}  // namespace

Blas::Blas(CudaDevice& device) : device_(device), workspace_(device.allocate(workspace_bytes)) {
  const Cublas& api = cublas();
  const char* const action = "start cuBLAS";
  cublasHandle_t handle = nullptr;
  check(api.cublasCreate(&handle), action);
  handle_ = device.context().own(handle, api.cublasDestroy);
  check(api.cublasSetStream(handle, device.streams()[Stream::compute]), action);
  // This must come second, because setting the stream resets the workspace.
  check(api.cublasSetWorkspace(handle, workspace_.get(), workspace_bytes), action);
  const bool tf32 = device.options().allow_tf32;
  check(api.cublasSetMathMode(handle, tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH),
        action);
}

bool Blas::serves(const work::Matmul& work) {
  return is_float(work.dtype) && work.batch > 0 && work.m > 0 && work.k > 0 && work.n > 0;
}

std::unique_ptr<Launch> Blas::prepare(const work::Matmul& work) {
  return launch_of([this, work, loaded = false](std::span<void* const> buffers) mutable {
    if (!loaded) device_.await_collectives();  // cuBLAS loads a kernel when a shape first needs it.
    loaded = true;
    if (work.dtype == DType::f32) {
      multiply<float>(cublas().cublasSgemmStridedBatched_64, handle_.get(), work, buffers);
    } else if (work.dtype == DType::f64) {
      multiply<double>(cublas().cublasDgemmStridedBatched_64, handle_.get(), work, buffers);
    } else {
      unsupported_dtype(work.dtype);
    }
  });
}

}  // namespace tutti::detail::cuda
