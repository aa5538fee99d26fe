// The stand-in for cuDNN: convolution, straight from the definition. The descriptors need no GPU,
// so they are those of the real library, which this one links.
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

// Tensors must be dense, and either channels-last in f32 or bf16, or channels-first in f64. The
// real library has every pass for those.
struct Tensor {
  explicit Tensor(cudnnTensorDescriptor_t tensor) {
    std::array<int, 4> given{};
    real(cudnnGetTensor4dDescriptor(tensor, &type, &n, &c, &h, &w, given.data(), &given[1],
                                    &given[2], &given[3]));
    require(given == strides(), "an image is neither dense NHWC f32 nor dense NCHW f64");
  }
  explicit Tensor(cudnnFilterDescriptor_t filter) {
    cudnnTensorFormat_t format{};
    real(cudnnGetFilter4dDescriptor(filter, &type, &format, &n, &c, &h, &w));
    require(format == (type != CUDNN_DATA_DOUBLE ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW),
            "a filter is neither NHWC f32 nor NCHW f64");
  }
  int size() const { return n * c * h * w; }
  std::array<int, 4> strides() const {
    return type != CUDNN_DATA_DOUBLE ? std::array{h * w * c, 1, w * c, c}
                                     : std::array{c * h * w, h * w, w, 1};
  }
  int at(int item, int channel, int row, int column) const {
    const auto steps = strides();
    return item * steps[0] + channel * steps[1] + row * steps[2] + column * steps[3];
  }

  cudnnDataType_t type{};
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
    require(mode == CUDNN_CROSS_CORRELATION, "not a correlation");
    require(w.type == x.type && y.type == x.type, "the types differ");
    require(type == (x.type == CUDNN_DATA_BFLOAT16 ? CUDNN_DATA_FLOAT : x.type),
            "the sums have the wrong type");
  }

  // Calls `body({offset in x, offset in w, offset in y})` for every multiplication.
  void for_each_term(bool backwards, const auto& body) const {
    const int pixels = y.size() / y.c;
    const int x_step = x.strides()[1];
    const int w_step = w.strides()[1];
    for (int turn = 0; turn < pixels; ++turn) {
      const int pixel = backwards ? pixels - 1 - turn : turn;
      for (int tap = 0; tap < w.h * w.w; ++tap) {
        const int row = pixel / y.w % y.h * stride_h - pad_h + tap / w.w * gap_h;
        const int column = pixel % y.w * stride_w - pad_w + tap % w.w * gap_w;
        if (row < 0 || row >= x.h || column < 0 || column >= x.w) continue;
        for (int f = 0; f < y.c; ++f) {
          const int item = pixel / y.w / y.h;
          std::array at{x.at(item, f / (y.c / groups) * w.c, row, column),
                        w.at(f, 0, tap / w.w, tap % w.w),
                        y.at(item, f, pixel / y.w % y.h, pixel % y.w)};
          for (int c = 0; c < w.c; ++c, at[0] += x_step, at[1] += w_step) body(at);
        }
      }
    }
  }

  Tensor x, w, y;
  int pad_h = 0, pad_w = 0, stride_h = 0, stride_w = 0, gap_h = 0, gap_w = 0, groups = 0;
  cudnnMathType_t math{};
};

// How an algorithm behaves. Only the last is fit for every use.
enum class Trait : std::uint8_t {
  unsupported,   // The heuristics say so.
  unmeasurable,  // Asking for its workspace fails.
  noisy,         // It mixes neighbouring windows, as FFT and Winograd do.
  greedy,        // It wants more workspace than there is.
  broken,        // It fails only when it is run.
  varying,       // It is not deterministic.
  sound
};
using Offers = std::vector<std::pair<int, Trait>>;

// The real library's numbers for a pass's algorithms, in the order in which the heuristics give
// them. `output` is 0 for x, 1 for w and 2 for y.
Offers offers_for(int output) {
  using enum Trait;
  if (output == 0) return {{2, noisy}, {4, unsupported}, {0, varying}, {1, sound}};
  if (output == 1) return {{5, noisy}, {3, unmeasurable}, {0, varying}, {1, sound}};
  return {{6, noisy}, {3, unsupported}, {2, greedy}, {1, broken}, {0, sound}};
}

Trait trait_of(int output, int algorithm) {
  const Offers offers = offers_for(output);
  const auto found = std::ranges::find(offers, algorithm, &Offers::value_type::first);
  return found != offers.end() ? found->second : Trait::unsupported;
}

std::size_t workspace_of(const Problem& p, Trait trait) {
  if (trait == Trait::greedy) return refuses("workspace") ? gpu_bytes() / 10 : gpu_bytes() * 512;
  return p.y.size() * sizeof(float) + static_cast<std::size_t>(trait);
}

template <class Candidate>
void suggest(int output, int wanted, int* count, Candidate* candidates) {
  may_block("cuDNN's heuristics");
  *count = 0;
  for (const auto& [algorithm, trait] : offers_for(output)) {
    if (*count == wanted) return;
    Candidate& candidate = candidates[(*count)++] = {};
    candidate.algo = static_cast<decltype(Candidate::algo)>(algorithm);
    candidate.status =
        trait == Trait::unsupported ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
    candidate.determinism = trait == Trait::varying ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
    candidate.mathType = CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
  }
}

// `buffers` are x, w and y, and `output` says which of them is written.
template <class T, class Stored = T>
void convolve(cudnnHandle_t handle, const Problem& p, Trait trait,
              std::array<const void*, 2> scales, std::array<const void*, 3> buffers, int output,
              void* workspace, std::size_t bytes) {
  require(trait > Trait::unmeasurable, "an unsupported algorithm");
  require(*static_cast<const T*>(scales[0]) == 1 && *static_cast<const T*>(scales[1]) == 0,
          "alpha and beta are not 1 and 0, in the tensors' type");
  require(bytes >= workspace_of(p, trait), "the workspace is too small");
  require(p.math != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION, "a convolution that may round to f16");
  for (const void* address :
       {buffers[0], buffers[1], buffers[2], static_cast<const void*>(workspace)}) {
    require(reinterpret_cast<std::uintptr_t>(address) % 16 == 0, "a misaligned cuDNN operand");
  }
  require(trait != Trait::broken && !refuses("convolutions"), "");
  const bool backwards = trait == Trait::varying && ++handle->calls % 2 == 0;
  // Tensor cores need channels in multiples of 8.
  const Cost cost{1, 2L * p.y.size() * p.w.c * p.w.h * p.w.w,
                  p.math != CUDNN_FMA_MATH && sizeof(T) == 4 && (p.w.c | p.w.n) % 8 == 0};
  enqueue(
      handle->stream,
      [=, context = handle->context] {
        std::fill_n(resolve(context, workspace, bytes), bytes, std::byte{0xFF});
        const std::array sizes{p.x.size(), p.w.size(), p.y.size()};
        std::array<Stored*, 3> data{};
        for (int i = 0; i < 3; ++i)
          data[i] =
              reinterpret_cast<Stored*>(resolve(context, buffers[i], sizes[i] * sizeof(Stored)));
        std::vector<T> sums(sizes[output], trait == Trait::noisy ? T(1e-9) : T(0));
        const auto add_terms = [&]<int written>() {
          p.for_each_term(backwards, [&, tf32 = p.math != CUDNN_FMA_MATH](std::array<int, 3> at) {
            const auto factor = [&](int i) { return operand<T>(data[i][at[i]], tf32); };
            sums[at[written]] += factor((written + 1) % 3) * factor((written + 2) % 3);
          });
        };
        if (output == 0) add_terms.template operator()<0>();
        if (output == 1) add_terms.template operator()<1>();
        if (output == 2) add_terms.template operator()<2>();
        std::ranges::transform(sums, data[output], [](T sum) { return Stored(sum); });
      },
      cost);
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
#define DEFINE_PASS(Name, Short, A, a, B, b, C, c, output)                                        \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                          \
      cudnnHandle_t handle, cudnn##A##Descriptor_t a, cudnn##B##Descriptor_t b,                   \
      cudnnConvolutionDescriptor_t sliding, cudnn##C##Descriptor_t c, int wanted, int* count,     \
      cudnnConvolution##Short##AlgoPerf_t* candidates) {                                          \
    return with_handle(handle, [&] {                                                              \
      [[maybe_unused]] const Problem checked(x, w, y, sliding);                                   \
      suggest(output, wanted, count, candidates);                                                 \
    });                                                                                           \
  }                                                                                               \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                         \
      cudnnHandle_t handle, cudnn##A##Descriptor_t a, cudnn##B##Descriptor_t b,                   \
      cudnnConvolutionDescriptor_t sliding, cudnn##C##Descriptor_t c,                             \
      cudnnConvolution##Short##Algo_t algorithm, size_t* bytes) {                                 \
    const Trait trait = trait_of(output, algorithm);                                              \
    if (trait <= Trait::unmeasurable) return CUDNN_STATUS_NOT_SUPPORTED;                          \
    return with_handle(handle, [&] { *bytes = workspace_of({x, w, y, sliding}, trait); });        \
  }                                                                                               \
  cudnnStatus_t cudnnConvolution##Name(                                                           \
      cudnnHandle_t handle, const void* alpha, cudnn##A##Descriptor_t a, const void* a##_data,    \
      cudnn##B##Descriptor_t b, const void* b##_data, cudnnConvolutionDescriptor_t sliding,       \
      cudnnConvolution##Short##Algo_t algorithm, void* workspace, size_t bytes, const void* beta, \
      cudnn##C##Descriptor_t c, void* c##_data) {                                                 \
    return with_handle(handle, [&] {                                                              \
      const Problem problem(x, w, y, sliding);                                                    \
      (problem.x.type == CUDNN_DATA_FLOAT ? convolve<float>                                       \
       : problem.x.type == CUDNN_DATA_BFLOAT16                                                    \
           ? convolve<float, Bf16>                                                                \
           : convolve<double>)(handle, problem, trait_of(output, algorithm), {alpha, beta},       \
                               {x_data, w_data, y_data}, output, workspace, bytes);               \
    });                                                                                           \
  }
DEFINE_PASS(Forward, Fwd, Tensor, x, Filter, w, Tensor, y, 2)
DEFINE_PASS(BackwardData, BwdData, Filter, w, Tensor, y, Tensor, x, 0)
DEFINE_PASS(BackwardFilter, BwdFilter, Tensor, x, Tensor, y, Filter, w, 1)
