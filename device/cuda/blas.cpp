#include "device/cuda/blas.hpp"

#include "core/message.hpp"
#include "device/cuda/biased_matmul.hpp"

namespace tutti::detail::cuda {
namespace {

// This is the size that NVIDIA advises for its largest GPUs. Given a workspace of its own, cuBLAS
// allocates nothing during a recording, and gives the same bits on every run.
constexpr std::size_t workspace_bytes = 32 << 20;

cudaDataType data_type(DType dtype) {
  return dtype == DType::bf16 ? CUDA_R_16BF : f32_or_f64(dtype, CUDA_R_32F, CUDA_R_64F);
}

// cuBLAS is column-major, so it sees each row-major matrix transposed. To get C = A B it is asked
// for C' = B' A', where ' is the transpose. It computes in `Sum`.
template <class Sum>
void multiply(cublasHandle_t handle, const work::Matmul& w, std::span<void* const> buffers) {
  const auto flag = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const Sum one = 1;
  const Sum kept = w.accumulate ? 1 : 0;
  check(cublas().cublasGemmStridedBatchedEx_64(
            handle, flag(w.transpose_b), flag(w.transpose_a), w.n, w.m, w.k, &one,  //
            buffers[1], data_type(w.dtype), w.transpose_b ? w.k : w.n, w.k * w.n,   //
            buffers[0], data_type(w.dtype), w.transpose_a ? w.m : w.k, w.m * w.k,   //
            &kept, buffers[2], data_type(w.result_dtype()), w.n, w.m * w.n, w.batch,
            std::is_same_v<Sum, double> ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
            CUBLAS_GEMM_DEFAULT),
        "multiply matrices");
}

// (products, bias) -> their sum
work::Elementwise bias_addition(const work::Matmul& w) {
  using Program = work::Elementwise;
  return {{w.m, w.n},
          2,
          {{w.dtype, Program::Load{0, 0, {w.n, 1}}},
           {w.dtype, Program::Load{1, 0, {0, 1}}},
           {DType::f32, Program::Apply{Fn::cast, {0}}},
           {DType::f32, Program::Apply{Fn::cast, {1}}},
           {DType::f32, Program::Apply{Fn::add, {2, 3}}},
           {w.dtype, Program::Apply{Fn::cast, {4}}}},
          {5}};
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
  // By default, the parts of a long sum of bf16 may be rounded to bf16 before they are added.
  const int mode =
      (device.options().allow_tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH) |
      CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  check(api.cublasSetMathMode(handle, static_cast<cublasMath_t>(mode)), action);
}

bool Blas::serves(const work::Matmul& work) {
  return is_float(work.dtype) && work.batch > 0 && work.m > 0 && work.k > 0 && work.n > 0;
}

std::unique_ptr<Launch> Blas::prepare_biased(work::Matmul work) {
  device_.await_collectives();
  BiasedMatmul fused(
      work, {handle_.get(), device_.streams()[Stream::compute], workspace_.get(), workspace_bytes});
  work.has_bias = false;
  return launch_of(
      [this, work, fused, loaded = false,
       plain = std::array<std::shared_ptr<Launch>, 2>()](std::span<void* const> buffers) mutable {
        if (!std::exchange(loaded, true)) device_.await_collectives();
        if (!plain[0]) {
          const cublasStatus_t status = fused.run(buffers);
          if (status == CUBLAS_STATUS_SUCCESS) return;
          device_.options().on_fallback(
              Fallback::separate_bias,
              cat("cuBLASLt declines ", Shape{work.m, work.k}, " by ", Shape{work.k, work.n}, ": ",
                  cublas().cublasGetStatusString(status)));
          plain = {prepare(work), device_.prepare(bias_addition(work))};
        }
        plain[0]->run(std::array{buffers[0], buffers[1], buffers[3]});
        plain[1]->run(std::array{buffers[3], buffers[2], buffers[3]});
      });
}

std::unique_ptr<Launch> Blas::prepare(const work::Matmul& work) {
  if (work.has_bias) return prepare_biased(work);
  return launch_of([this, work, loaded = false](std::span<void* const> buffers) mutable {
    if (!loaded) device_.await_collectives();  // cuBLAS loads a kernel when a shape first needs it.
    loaded = true;
    f32_or_f64(widened(work.dtype), multiply<float>, multiply<double>)(handle_.get(), work,
                                                                       buffers);
  });
}

}  // namespace tutti::detail::cuda
