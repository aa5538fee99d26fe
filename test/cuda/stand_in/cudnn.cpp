// cuDNN's part: convolution, straight from the definition. The descriptors need no GPU, so they are
// the real library's, which this one links.
#include <cudnn.h>

#include <algorithm>
#include <array>

#include "test/cuda/stand_in/machine.hpp"

struct cudnnContext {
  CUcontext context;
  CUstream stream = nullptr;
  int calls = 0;
};

namespace stand_in {
namespace {

cudnnStatus_t with_handle(cudnnHandle_t handle, const std::function<void()>& body) {
  const CUresult result = call([&] {
    require(Handles<cudnnContext>::get(handle).context == current(),
            "a cuDNN handle of another context");
    body();
  });
  return result == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

void real(cudnnStatus_t status) {
  require(status == CUDNN_STATUS_SUCCESS, "the real cuDNN refuses a descriptor");
}

// Dense, channels-last and f32, which is all that the real library has for every pass.
struct Tensor {
  explicit Tensor(cudnnTensorDescriptor_t tensor) {
    cudnnDataType_t type{};
    std::array<int, 4> strides{};
    real(cudnnGetTensor4dDescriptor(tensor, &type, &n, &c, &h, &w, strides.data(), &strides[1],
                                    &strides[2], &strides[3]));
    require(type == CUDNN_DATA_FLOAT && strides == std::array{h * w * c, 1, w * c, c},
            "an image is not dense NHWC f32");
  }
  explicit Tensor(cudnnFilterDescriptor_t filter) {
    cudnnDataType_t type{};
    cudnnTensorFormat_t format{};
    real(cudnnGetFilter4dDescriptor(filter, &type, &format, &n, &c, &h, &w));
    require(type == CUDNN_DATA_FLOAT && format == CUDNN_TENSOR_NHWC, "a filter is not NHWC f32");
  }
  int size() const { return n * c * h * w; }
  int at(int item, int row, int column) const { return ((item * h + row) * w + column) * c; }

  int n = 0, c = 0, h = 0, w = 0;
};

struct Problem {
  Problem(cudnnTensorDescriptor_t in, cudnnFilterDescriptor_t filter, cudnnTensorDescriptor_t out,
          cudnnConvolutionDescriptor_t sliding)
      : x(in), w(filter), y(out) {
    cudnnConvolutionMode_t mode{};
    cudnnDataType_t type{};
    real(cudnnGetConvolution2dDescriptor(sliding, &pad_h, &pad_w, &stride_h, &stride_w, &gap_h,
                                         &gap_w, &mode, &type));
    real(cudnnGetConvolutionGroupCount(sliding, &groups));
    real(cudnnGetConvolutionMathType(sliding, &math));
    Tensor expected = y;
    real(cudnnGetConvolution2dForwardOutputDim(sliding, in, filter, &expected.n, &expected.c,
                                               &expected.h, &expected.w));
    require(expected.n == y.n && expected.c == y.c && expected.h == y.h && expected.w == y.w,
            "the output's extents are not those that the real cuDNN expects");
    require(w.c * groups == x.c && w.n % groups == 0, "the groups do not fit the filter");
    require(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT, "not an f32 correlation");
  }

  // Calls `body({place in x, place in w, place in y})` for every product.
  void for_each_term(bool backwards, const auto& body) const {
    const int pixels = y.size() / y.c;
    for (int turn = 0; turn < pixels; ++turn) {
      const int pixel = backwards ? pixels - 1 - turn : turn;
      for (int tap = 0; tap < w.h * w.w; ++tap) {
        const int row = pixel / y.w % y.h * stride_h - pad_h + tap / w.w * gap_h;
        const int column = pixel % y.w * stride_w - pad_w + tap % w.w * gap_w;
        if (row < 0 || row >= x.h || column < 0 || column >= x.w) continue;
        for (int f = 0; f < y.c; ++f) {
          const int image = x.at(pixel / y.w / y.h, row, column) + f / (y.c / groups) * w.c;
          const int filter = w.at(f, tap / w.w, tap % w.w);
          for (int c = 0; c < w.c; ++c) body(std::array{image + c, filter + c, pixel * y.c + f});
        }
      }
    }
  }

  Tensor x, w, y;
  int pad_h = 0, pad_w = 0, stride_h = 0, stride_w = 0, gap_h = 0, gap_w = 0, groups = 0;
  cudnnMathType_t math{};
};

// The heuristics offer these in order, and only the last is fit for every use.
enum Algorithm : std::uint8_t { failing, unmeasurable, greedy, varying, plain, algorithms };

// The real library has gaps too. This one's is a dilation in both directions.
bool supports(const Problem& p, int algorithm) {
  return algorithm > unmeasurable && algorithm < algorithms && (p.gap_h == 1 || p.gap_w == 1);
}

std::size_t workspace_of(const Problem& p, int algorithm) {
  return algorithm == greedy ? std::size_t{1} << 40 : p.y.size() * sizeof(float) + algorithm;
}

template <class Candidate>
void suggest(int wanted, int* count, Candidate* candidates) {
  may_block("cuDNN's heuristics");
  *count = std::min<int>(wanted, algorithms);
  for (int i = 0; i < *count; ++i) {
    candidates[i] = {};
    candidates[i].algo = static_cast<decltype(Candidate::algo)>(i);
    candidates[i].status = i == failing ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
    candidates[i].determinism = i == varying ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
    candidates[i].mathType = CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
  }
}

// `buffers` are x, w and y, and `output` says which of them is written.
void convolve(cudnnHandle_t handle, const Problem& p, int algorithm,
              std::array<const void*, 3> buffers, int output, void* workspace, std::size_t bytes) {
  require(supports(p, algorithm), "an unsupported algorithm");
  require(bytes >= workspace_of(p, algorithm), "the workspace is too small");
  require(p.math != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION, "a convolution that may round to f16");
  for (const void* address :
       {buffers[0], buffers[1], buffers[2], static_cast<const void*>(workspace)}) {
    require(reinterpret_cast<std::uintptr_t>(address) % 16 == 0, "a misaligned cuDNN operand");
  }
  const bool backwards = algorithm == varying && ++handle->calls % 2 == 0;
  enqueue(handle->stream, [=, context = handle->context] {
    std::fill_n(resolve(context, workspace, bytes), bytes, std::byte{0xFF});
    const std::array sizes{p.x.size(), p.w.size(), p.y.size()};
    std::array<float*, 3> data{};
    for (int i = 0; i < 3; ++i) {
      data[i] = reinterpret_cast<float*>(resolve(context, buffers[i], sizes[i] * sizeof(float)));
    }
    std::fill_n(data[output], sizes[output], 0.F);
    p.for_each_term(backwards, [&](std::array<int, 3> at) {
      const auto factor = [&](int i) { return operand(data[i][at[i]], p.math != CUDNN_FMA_MATH); };
      data[output][at[output]] += factor((output + 1) % 3) * factor((output + 2) % 3);
    });
  });
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const CUresult result = call_in_context([&] {
    may_block("cudnnCreate");
    *handle = Handles<cudnnContext>::add({current()});
  });
  return result == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return with_handle(handle, [&] { Handles<cudnnContext>::remove(handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return with_handle(handle, [&] { handle->stream = &stream_in_context(stream); });
}

// The three functions of a pass that reads the descriptors `a` and `b`, and writes `c`.
#define DEFINE_PASS(Name, Short, A, a, B, b, C, c, output)                                         \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                           \
      cudnnHandle_t handle, cudnn##A##Descriptor_t a, cudnn##B##Descriptor_t b,                    \
      cudnnConvolutionDescriptor_t sliding, cudnn##C##Descriptor_t c, int wanted, int* count,      \
      cudnnConvolution##Short##AlgoPerf_t* candidates) {                                           \
    return with_handle(handle, [&] {                                                               \
      [[maybe_unused]] const Problem checked(x, w, y, sliding);                                    \
      suggest(wanted, count, candidates);                                                          \
    });                                                                                            \
  }                                                                                                \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                          \
      cudnnHandle_t handle, cudnn##A##Descriptor_t a, cudnn##B##Descriptor_t b,                    \
      cudnnConvolutionDescriptor_t sliding, cudnn##C##Descriptor_t c,                              \
      cudnnConvolution##Short##Algo_t algorithm, size_t* bytes) {                                  \
    bool supported = false;                                                                        \
    with_handle(handle, [&] {                                                                      \
      const Problem problem(x, w, y, sliding);                                                     \
      supported = supports(problem, algorithm);                                                    \
      *bytes = workspace_of(problem, algorithm);                                                   \
    });                                                                                            \
    return supported ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;                          \
  }                                                                                                \
  cudnnStatus_t cudnnConvolution##Name(                                                            \
      cudnnHandle_t handle, const void* alpha, cudnn##A##Descriptor_t a, const void* a##_data,     \
      cudnn##B##Descriptor_t b, const void* b##_data, cudnnConvolutionDescriptor_t sliding,        \
      cudnnConvolution##Short##Algo_t algorithm, void* workspace, size_t bytes, const void* beta,  \
      cudnn##C##Descriptor_t c, void* c##_data) {                                                  \
    return with_handle(handle, [&] {                                                               \
      require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,     \
              "alpha and beta are not the floats 1 and 0");                                        \
      convolve(handle, {x, w, y, sliding}, algorithm, {x_data, w_data, y_data}, output, workspace, \
               bytes);                                                                             \
    });                                                                                            \
  }
DEFINE_PASS(Forward, Fwd, Tensor, x, Filter, w, Tensor, y, 2)
DEFINE_PASS(BackwardData, BwdData, Filter, w, Tensor, y, Tensor, x, 0)
DEFINE_PASS(BackwardFilter, BwdFilter, Tensor, x, Tensor, y, Filter, w, 1)
