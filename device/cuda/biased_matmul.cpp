#include "device/cuda/biased_matmul.hpp"

#include <algorithm>

namespace tutti::detail::cuda {
namespace {

constexpr std::uint32_t alignment = 16;
constexpr const char* describing = "describe a matmul to cuBLASLt";

template <class T>
std::shared_ptr<T> made_by(auto create, auto destroy, auto... settings) {
  T* made = nullptr;
  check(create(&made, settings...), describing);
  return {made, destroy};
}

template <class Value>
void set(auto setter, const auto& object, auto attribute, Value value) {
  check(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof value),
        describing);
}

// cuBLAS documents that its handle holds one of cuBLASLt's.
cublasLtHandle_t light(cublasHandle_t handle) { return reinterpret_cast<cublasLtHandle_t>(handle); }

}  // namespace

// As in blas.cpp, it is asked for the transpose, C' = B' A'. Its bias is for each row of that.
BiasedMatmul::BiasedMatmul(const work::Matmul& work, const Resources& resources)
    : resources_(resources) {
  const Cublas& api = cublas();
  operation_ = made_by<cublasLtMatmulDescOpaque_t>(
      api.cublasLtMatmulDescCreate, api.cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto describe = [&](auto attribute, auto value) {
    set(api.cublasLtMatmulDescSetAttribute, operation_, attribute, value);
  };
  describe(CUBLASLT_MATMUL_DESC_TRANSA, work.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  describe(CUBLASLT_MATMUL_DESC_TRANSB, work.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER,
           resources.workspace);  // Any aligned address, for now.
  const auto layout = [&](std::int64_t rows, std::int64_t columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    return made_by<cublasLtMatrixLayoutOpaque_t>(api.cublasLtMatrixLayoutCreate,
                                                 api.cublasLtMatrixLayoutDestroy, CUDA_R_16BF, rows,
                                                 columns, rows);
  };
  layouts_ = {layout(work.n, work.k, work.transpose_b), layout(work.k, work.m, work.transpose_a),
              layout(work.n, work.m, false)};

  const auto preference = made_by<cublasLtMatmulPreferenceOpaque_t>(
      api.cublasLtMatmulPreferenceCreate, api.cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](auto attribute, auto value) {
    set(api.cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{resources.workspace_bytes});
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(operand, alignment);
  int found = 0;
  status_ = api.cublasLtMatmulAlgoGetHeuristic(
      light(resources.handle), operation_.get(), layouts_[0].get(), layouts_[1].get(),
      layouts_[2].get(), layouts_[2].get(), preference.get(), 1, &choice_, &found);
  if (status_ == CUBLAS_STATUS_SUCCESS && found == 0) status_ = CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t BiasedMatmul::run(std::span<void* const> buffers) {
  if (status_ != CUBLAS_STATUS_SUCCESS) return status_;
  if (std::ranges::any_of(buffers, [](void* each) { return address_of(each) % alignment != 0; }))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const Cublas& api = cublas();
  set(api.cublasLtMatmulDescSetAttribute, operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
      buffers[2]);
  const float one = 1;
  const float zero = 0;
  return api.cublasLtMatmul(light(resources_.handle), operation_.get(), &one, buffers[1],
                            layouts_[0].get(), buffers[0], layouts_[1].get(), &zero, buffers[3],
                            layouts_[2].get(), buffers[3], layouts_[2].get(), &choice_.algo,
                            resources_.workspace, resources_.workspace_bytes, resources_.stream);
}

}  // namespace tutti::detail::cuda
