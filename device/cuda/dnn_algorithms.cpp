#include "device/cuda/dnn_algorithms.hpp"

#include <algorithm>
#include <memory>
#include <span>

namespace tutti::detail::cuda {
namespace {

using std::int64_t;

constexpr const char* action = "describe a convolution to cuDNN";
constexpr std::array<int64_t, 3> operand_ids{0, 1, 2};  // The buffers of work::Convolution.

// Everything in cuDNN's graph API is a descriptor, whose attributes are set and then finalized.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnn().cudnnBackendCreateDescriptor(kind, &made), action);
    handle_.reset(made, cudnn().cudnnBackendDestroyDescriptor);
  }
  void* get() const { return handle_.get(); }

  template <class T, std::size_t count>
  Descriptor& set(Attribute name, Type type, const std::array<T, count>& values) {
    check(cudnn().cudnnBackendSetAttribute(get(), name, type, count,
                                           static_cast<const void*>(values.data())),
          action);
    return *this;
  }
  Descriptor& set(Attribute name, Type type, auto value) {
    return set(name, type, std::array{value});
  }
  Descriptor& set(Attribute name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
  }
  bool finalizes() const { return cudnn().cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor finalized() const {
    check(cudnn().cudnnBackendFinalize(get()), action);
    return *this;
  }

  int64_t count_parts(Attribute name) const {
    int64_t count = 0;
    check(cudnn().cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count,
                                           nullptr),
          action);
    return count;
  }
  // Returns as many of `values` as the attribute has.
  template <class T>
  std::vector<T> read(Attribute name, Type type, std::vector<T> values) const {
    int64_t count = 0;
    check(cudnn().cudnnBackendGetAttribute(get(), name, type, std::ssize(values), &count,
                                           static_cast<void*>(values.data())),
          action);
    values.resize(std::min(count, std::ssize(values)));
    return values;
  }
  std::vector<Descriptor> read_parts(Attribute name, cudnnBackendDescriptorType_t kind,
                                     int64_t most) const {
    std::vector<Descriptor> parts;
    std::vector<void*> handles(most);
    for (void*& handle : handles) handle = parts.emplace_back(kind).get();
    parts.erase(parts.begin() + std::ssize(read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles)),
                parts.end());
    for (Descriptor& part : parts) part.parts_.push_back(*this);
    return parts;
  }

 private:
  std::vector<Descriptor> parts_;  // cuDNN may go on pointing to them.
  std::shared_ptr<void> handle_;
};

Descriptor tensor(const work::Convolution& w, int64_t id, std::array<int64_t, 4> dims) {
  const auto [n, c, h, width] = dims;
  const auto type = w.dtype == DType::bf16
                        ? CUDNN_DATA_BFLOAT16
                        : f32_or_f64(w.dtype, CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE);
  const auto strides = runs_channels_last(w)
                           ? std::array<int64_t, 4>{c * h * width, 1, width * c, c}
                           : std::array<int64_t, 4>{c * h * width, h * width, width, 1};
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{operand_alignment})
      .finalized();
}

// cuDNN finds the number of groups from the weights' channels.
Descriptor sliding(const work::Convolution& w) {
  const auto both = [&](int64_t work::WindowDim::* field) {
    return std::array{w.height.*field, w.width.*field};
  };
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
           f32_or_f64(widened(w.dtype), CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, both(&work::WindowDim::padding))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, both(&work::WindowDim::padding))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, both(&work::WindowDim::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, both(&work::WindowDim::stride))
      .finalized();
}

// Each pass has its own names for the same six attributes.
struct Names {
  cudnnBackendDescriptorType_t kind;
  Descriptor::Attribute x, weights, y, sliding, alpha, beta;
  std::array<int64_t, 3> buffers;  // Those of x, the weights and y.
};
#define NAMES(kind, pass, x, w, y, ...)                      \
  Names {                                                    \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x,       \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##w,       \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y,       \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA,     \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA, {    \
      __VA_ARGS__                                            \
    }                                                        \
  }
constexpr std::array names_by_pass{NAMES(FORWARD, FORWARD, X, W, Y, 0, 1, 2),
                                   NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY, 2, 1, 0),
                                   NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY, 0, 2, 1)};
#undef NAMES

Descriptor operation(const work::Convolution& w) {
  const Names& names = names_by_pass.at(static_cast<std::size_t>(w.pass));
  Descriptor made(names.kind);
  made.set(names.x, tensor(w, names.buffers[0], {w.batch, w.channels, w.height.in, w.width.in}))
      .set(names.weights, tensor(w, names.buffers[1],
                                 {w.filters, w.channels / w.groups, w.height.taps, w.width.taps}))
      .set(names.y, tensor(w, names.buffers[2], {w.batch, w.filters, w.height.out, w.width.out}))
      .set(names.sliding, sliding(w));
  if (w.dtype == DType::f64)
    return made.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0)
        .set(names.beta, CUDNN_TYPE_DOUBLE, 0.0)
        .finalized();
  return made.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
      .finalized();
}

// FFT and Winograd mix neighbouring windows: a window of zeros gives noise, and a NaN spreads
// beyond its windows. An engine that is compiled at run time takes seconds to start.
bool is_fit(const Descriptor& configuration, DType dtype, const GpuOptions& options) {
  const Descriptor engine =
      configuration.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
          .at(0);
  const auto behaviour =
      engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                  std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  const auto is_harmless = [&](cudnnBackendNumericalNote_t note) {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return dtype != DType::f32 || options.allow_tf32;
    if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) return !options.deterministic;
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
  };
  return std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0 &&
         std::ranges::all_of(
             engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                         std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT)),
             is_harmless);
}

ConvolutionAlgorithm algorithm_of(const Descriptor& plan, cudnnHandle_t handle) {
  const int64_t bytes =
      plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::vector<int64_t>(1))
          .at(0);
  return {static_cast<std::size_t>(bytes),
          [=](const std::array<void*, 3>& buffers, void* workspace) {
            const Descriptor arguments =
                Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                    .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, buffers)
                    .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, operand_ids)
                    .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
                    .finalized();
            return cudnn().cudnnBackendExecute(handle, plan.get(), arguments.get());
          }};
}

}  // namespace

std::vector<ConvolutionAlgorithm> algorithms_for(const work::Convolution& work,
                                                 cudnnHandle_t handle, const GpuOptions& options) {
  constexpr int plans_of_each_mode = 3;
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation(work))
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  std::vector<ConvolutionAlgorithm> algorithms;
  if (!graph.finalizes()) return algorithms;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    const int64_t count =
        heuristics.finalizes() ? heuristics.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS) : 0;
    if (count == 0) continue;
    const std::size_t enough = algorithms.size() + plans_of_each_mode;
    for (const Descriptor& configuration : heuristics.read_parts(
             CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
      if (algorithms.size() == enough || !is_fit(configuration, work.dtype, options)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (plan.finalizes()) algorithms.push_back(algorithm_of(plan, handle));
    }
  }
  return algorithms;
}

}  // namespace tutti::detail::cuda
