#include "device/cuda/dnn.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "core/message.hpp"
#include "device/cuda/dnn_api.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;
using Pass = work::Convolution::Pass;
using Buffers = std::span<void* const>;

// An algorithm that wants more workspace is taken only if none wants less.
constexpr std::size_t ample_workspace = 256 << 20;
// cuDNN's kernels load whole vectors.
constexpr std::size_t operand_alignment = 16;
constexpr std::size_t workspace_alignment = 256;

void check(cudnnStatus_t result, const char* action) {
  if (result == CUDNN_STATUS_SUCCESS) return;
  fail("cannot ", action, ": ", cudnn().cudnnGetErrorString(result),
       result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
           ? "; the GPU is out of memory, so use more `slices`"
           : "");
}

int64_t weight_count(const work::Convolution& w) {
  return w.filters * (w.channels / w.groups) * w.height.taps * w.width.taps;
}

bool suits_cudnn(const work::Convolution& w) {
  const auto padded = [](const work::Sliding& s) { return s.in + 2 * s.padding; };
  const double images = static_cast<double>(w.batch * std::max(w.channels, w.filters)) *
                        static_cast<double>(padded(w.height) * padded(w.width));
  constexpr int most = std::numeric_limits<int>::max();
  return w.dtype == DType::f32 && w.batch > 0 && images < most && weight_count(w) < most;
}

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
    make(x, api.cudnnCreateTensorDescriptor, api.cudnnDestroyTensorDescriptor,
         api.cudnnSetTensor4dDescriptor, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, batch, channels,
         height.in, width.in);
    make(y, api.cudnnCreateTensorDescriptor, api.cudnnDestroyTensorDescriptor,
         api.cudnnSetTensor4dDescriptor, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, batch, filters,
         height.out, width.out);
    make(w, api.cudnnCreateFilterDescriptor, api.cudnnDestroyFilterDescriptor,
         api.cudnnSetFilter4dDescriptor, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, filters,
         channels / groups, height.taps, width.taps);
    make(sliding, api.cudnnCreateConvolutionDescriptor, api.cudnnDestroyConvolutionDescriptor,
         api.cudnnSetConvolution2dDescriptor, height.padding, width.padding, height.stride,
         width.stride, height.dilation, width.dilation, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    check(api.cudnnSetConvolutionGroupCount(sliding.get(), static_cast<int>(groups)), action);
    // The default allows TF32. The math type that the heuristics suggest may even allow f16.
    check(api.cudnnSetConvolutionMathType(sliding.get(),
                                          allow_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH),
          action);
  }

  std::shared_ptr<cudnnTensorStruct> x, y;
  std::shared_ptr<cudnnFilterStruct> w;
  std::shared_ptr<cudnnConvolutionStruct> sliding;
};

// One pass with its algorithm chosen. `run` takes the buffers in the order of work::Convolution.
struct Routine {
  std::size_t workspace_bytes;
  std::function<cudnnStatus_t(const std::array<void*, 3>& buffers, void* workspace)> run;
};

struct Chooser {
  // By cuDNN's heuristics, because a choice by timing would differ from run to run.
  template <class Candidate>
  std::optional<Routine> choose(auto suggest, auto measure, auto convolve, const auto& first,
                                const auto& second, const auto& result,
                                bool swapped = false) const {
    std::array<Candidate, 32> candidates{};
    int count = 0;
    const cudnnStatus_t status =
        suggest(handle, first.get(), second.get(), d.sliding.get(), result.get(),
                static_cast<int>(candidates.size()), &count, candidates.data());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return std::nullopt;
    check(status, "choose a convolution algorithm");
    std::optional<Routine> best;
    for (const Candidate& candidate : std::span(candidates).first(count)) {
      std::size_t bytes = 0;
      if (candidate.status != CUDNN_STATUS_SUCCESS ||
          (deterministic && candidate.determinism != CUDNN_DETERMINISTIC) ||
          measure(handle, first.get(), second.get(), d.sliding.get(), result.get(), candidate.algo,
                  &bytes) != CUDNN_STATUS_SUCCESS ||
          (best && best->workspace_bytes <= std::max(bytes, ample_workspace))) {
        continue;
      }
      best = {bytes, [=, handle = handle, sliding = d.sliding, algorithm = candidate.algo](
                         const std::array<void*, 3>& buffers, void* workspace) {
                const float one = 1;
                const float zero = 0;
                return convolve(handle, &one, first.get(), buffers[swapped ? 1 : 0], second.get(),
                                buffers[swapped ? 0 : 1], sliding.get(), algorithm, workspace,
                                bytes, &zero, result.get(), buffers[2]);
              }};
    }
    return best;
  }

  std::optional<Routine> operator()(Pass pass) const {
    const Cudnn& api = cudnn();
    if (pass == Pass::forward) {
      return choose<cudnnConvolutionFwdAlgoPerf_t>(api.cudnnGetConvolutionForwardAlgorithm_v7,
                                                   api.cudnnGetConvolutionForwardWorkspaceSize,
                                                   api.cudnnConvolutionForward, d.x, d.w, d.y);
    }
    if (pass == Pass::image_gradient) {
      return choose<cudnnConvolutionBwdDataAlgoPerf_t>(
          api.cudnnGetConvolutionBackwardDataAlgorithm_v7,
          api.cudnnGetConvolutionBackwardDataWorkspaceSize, api.cudnnConvolutionBackwardData, d.w,
          d.y, d.x, true);
    }
    return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
        api.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        api.cudnnGetConvolutionBackwardFilterWorkspaceSize, api.cudnnConvolutionBackwardFilter, d.x,
        d.y, d.w);
  }

  cudnnHandle_t handle;
  Descriptors d;
  bool deterministic;
};

// cuDNN wants the weights channels-last too: [filters, taps, channels].
work::Elementwise weight_transpose(const work::Convolution& w) {
  int64_t rows = w.channels / w.groups;
  int64_t columns = w.height.taps * w.width.taps;
  if (w.pass == Pass::weight_gradient) std::swap(rows, columns);
  return {{w.filters, columns, rows},
          1,
          {{w.dtype, work::Elementwise::Load{0, 0, {rows * columns, 1, columns}}}},
          {0}};
}

struct Convolution final : Launch {
  explicit Convolution(CudaDevice& owner) : device(owner) {}

  void run(Buffers buffers) override {
    std::array operands{buffers[0], buffers[1], buffers[2]};
    void* const users = std::exchange(operands[weights], block.get());
    const auto is_aligned = [](void* p) { return address_of(p) % operand_alignment == 0; };
    if (!std::ranges::all_of(operands, is_aligned)) return plain->run(buffers);
    if (!std::exchange(loaded, true)) device.await_collectives();
    if (weights == 1) transpose->run(std::array{users, block.get()});
    check(routine.run(operands, static_cast<std::byte*>(block.get()) + workspace_offset),
          "convolve");
    if (weights == 2) transpose->run(std::array{block.get(), users});
  }

  CudaDevice& device;
  Routine routine{};
  std::unique_ptr<Launch> plain, transpose;
  int weights = 0;              // Which buffer they are.
  std::shared_ptr<void> block;  // The transposed weights, then the workspace.
  std::size_t workspace_offset = 0;
  bool loaded = false;  // cuDNN loads a kernel when a shape first needs it.
};

}  // namespace

const Cudnn& cudnn() {
  static const Cudnn table{{cat("libcudnn.so.", CUDNN_MAJOR),
                            cat("conv2d on a GPU needs cuDNN ", CUDNN_MAJOR,
                                ", so install it, or add its folder to LD_LIBRARY_PATH")}};
  return table;
}

std::unique_ptr<Launch> Dnn::prepare(const work::Convolution& work, std::unique_ptr<Launch> plain) {
  if (!suits_cudnn(work)) return plain;
  device_.await_collectives();
  if (!handle_) {
    cudnnHandle_t handle = nullptr;
    check(cudnn().cudnnCreate(&handle), "start cuDNN");
    auto owner = device_.context().own(handle, cudnn().cudnnDestroy);
    check(cudnn().cudnnSetStream(handle, device_.lanes()[Lane::compute]), "start cuDNN");
    handle_ = std::move(owner);
  }
  const GpuOptions& options = device_.options();
  auto routine =
      Chooser{handle_.get(), {work, options.allow_tf32}, options.deterministic}(work.pass);
  if (!routine) return plain;

  auto launch = std::make_unique<Convolution>(device_);
  launch->workspace_offset =
      divide_up(weight_count(work) * int64_t{sizeof(float)}, workspace_alignment) *
      workspace_alignment;
  if (const std::size_t bytes = launch->workspace_offset + routine->workspace_bytes;
      bytes > block_bytes_) {
    const std::size_t grown = bytes < ample_workspace ? std::bit_ceil(bytes) : bytes;
    block_ = device_.allocate(grown);
    block_bytes_ = grown;
  }
  launch->routine = std::move(*routine);
  launch->plain = std::move(plain);
  launch->transpose = device_.prepare(weight_transpose(work));
  launch->weights = work.pass == Pass::weight_gradient ? 2 : 1;
  launch->block = block_;
  return launch;
}

}  // namespace tutti::detail::cuda
