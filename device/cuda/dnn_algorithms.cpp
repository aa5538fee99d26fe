#include "device/cuda/dnn_algorithms.hpp"

#include <memory>
#include <span>

namespace tutti::detail::cuda {
namespace {

struct Descriptors {
  Descriptors(const work::Convolution& work, bool allow_tf32) {
    const Cudnn& api = cudnn();
    const char* const action = "describe a convolution to cuDNN";
    const auto make = [&]<class T>(std::shared_ptr<T>& owner, auto create, auto destroy, auto set,
                                   auto... settings) {
      T* made = nullptr;
      check(create(&made), action);
      owner.reset(made, destroy);
      check(set(made, settings...), action);
    };
    const auto& [pass, dtype, batch, channels, filters, groups, height, width] = work;
    const auto sum_type = f32_or_f64(widened(dtype), CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE);
    const auto type = dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : sum_type;
    const auto layout = runs_channels_last(work) ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    make(x, api.cudnnCreateTensorDescriptor, api.cudnnDestroyTensorDescriptor,
         api.cudnnSetTensor4dDescriptor, layout, type, batch, channels, height.in, width.in);
    make(y, api.cudnnCreateTensorDescriptor, api.cudnnDestroyTensorDescriptor,
         api.cudnnSetTensor4dDescriptor, layout, type, batch, filters, height.out, width.out);
    make(w, api.cudnnCreateFilterDescriptor, api.cudnnDestroyFilterDescriptor,
         api.cudnnSetFilter4dDescriptor, type, layout, filters, channels / groups, height.taps,
         width.taps);
    make(sliding, api.cudnnCreateConvolutionDescriptor, api.cudnnDestroyConvolutionDescriptor,
         api.cudnnSetConvolution2dDescriptor, height.padding, width.padding, height.stride,
         width.stride, height.dilation, width.dilation, CUDNN_CROSS_CORRELATION, sum_type);
    check(api.cudnnSetConvolutionGroupCount(sliding.get(), static_cast<int>(groups)), action);
    // The default allows TF32. The math type that the heuristics suggest may even allow f16.
    const bool true_f32 = dtype == DType::f32 && !allow_tf32;
    check(
        api.cudnnSetConvolutionMathType(sliding.get(), true_f32               ? CUDNN_FMA_MATH
                                                       : dtype == DType::bf16 ? CUDNN_TENSOR_OP_MATH
                                                                              : CUDNN_DEFAULT_MATH),
        action);
  }

  std::shared_ptr<cudnnTensorStruct> x, y;
  std::shared_ptr<cudnnFilterStruct> w;
  std::shared_ptr<cudnnConvolutionStruct> sliding;
};

// Whether an algorithm sums each window's own products. The others, FFT and Winograd, mix
// neighbouring windows: a window of zeros gives noise, and a NaN spreads beyond its windows.
bool is_direct(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}
bool is_direct(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}
bool is_direct(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

// cuDNN has three functions for each pass, which differ from pass to pass only in their types.
struct Heuristics {
  // `swapped` says that cuDNN takes the two inputs in the opposite order to work::Convolution.
  template <class Candidate>
  std::vector<ConvolutionAlgorithm> list(auto suggest, auto measure, auto convolve,
                                         const auto& first, const auto& second, const auto& result,
                                         bool swapped = false) const {
    std::array<Candidate, 32> candidates{};
    int count = 0;
    const cudnnStatus_t status =
        suggest(handle, first.get(), second.get(), d.sliding.get(), result.get(),
                static_cast<int>(candidates.size()), &count, candidates.data());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return {};
    check(status, "choose a convolution algorithm");
    std::vector<ConvolutionAlgorithm> algorithms;
    for (const Candidate& candidate : std::span(candidates).first(count)) {
      std::size_t bytes = 0;
      if (candidate.status != CUDNN_STATUS_SUCCESS || !is_direct(candidate.algo) ||
          (deterministic && candidate.determinism != CUDNN_DETERMINISTIC) ||
          measure(handle, first.get(), second.get(), d.sliding.get(), result.get(), candidate.algo,
                  &bytes) != CUDNN_STATUS_SUCCESS) {
        continue;
      }
      const auto run = [=, handle = handle, sliding = d.sliding, one = one(),
                        algorithm = candidate.algo](const std::array<void*, 3>& buffers,
                                                    void* workspace) {
        const double zero = 0;  // Its bits are zero as a float too.
        return convolve(handle, one, first.get(), buffers[swapped ? 1 : 0], second.get(),
                        buffers[swapped ? 0 : 1], sliding.get(), algorithm, workspace, bytes, &zero,
                        result.get(), buffers[2]);
      };
      algorithms.push_back({bytes, run});
    }
    return algorithms;
  }

  const void* one() const {
    static constexpr float narrow = 1;
    static constexpr double wide = 1;
    return f32_or_f64<const void*>(widened(dtype), &narrow, &wide);
  }

  cudnnHandle_t handle;
  Descriptors d;
  DType dtype;
  bool deterministic;
};

}  // namespace

std::vector<ConvolutionAlgorithm> algorithms_for(const work::Convolution& work,
                                                 cudnnHandle_t handle, const GpuOptions& options) {
  const Cudnn& api = cudnn();
  const Heuristics heuristics{
      handle, {work, options.allow_tf32}, work.dtype, options.deterministic};
  const Descriptors& d = heuristics.d;
  if (work.pass == work::Convolution::Pass::forward) {
    return heuristics.list<cudnnConvolutionFwdAlgoPerf_t>(
        api.cudnnGetConvolutionForwardAlgorithm_v7, api.cudnnGetConvolutionForwardWorkspaceSize,
        api.cudnnConvolutionForward, d.x, d.w, d.y);
  }
  if (work.pass == work::Convolution::Pass::image_gradient) {
    return heuristics.list<cudnnConvolutionBwdDataAlgoPerf_t>(
        api.cudnnGetConvolutionBackwardDataAlgorithm_v7,
        api.cudnnGetConvolutionBackwardDataWorkspaceSize, api.cudnnConvolutionBackwardData, d.w,
        d.y, d.x, true);
  }
  return heuristics.list<cudnnConvolutionBwdFilterAlgoPerf_t>(
      api.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
      api.cudnnGetConvolutionBackwardFilterWorkspaceSize, api.cudnnConvolutionBackwardFilter, d.x,
      d.y, d.w);
}

}  // namespace tutti::detail::cuda
