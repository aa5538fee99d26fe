// The stand-in for cuDNN's graph API: one convolution for each graph, straight from the definition.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "test/cuda/stand_in/cudnn_descriptor.hpp"

struct cudnnContext {
  CUcontext context;
  CUstream stream = nullptr;
  int calls = 0;
};

namespace stand_in {
namespace {

cudnnStatus_t checked(const std::function<void()>& body) {
  return call(body) == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

void require_current(cudnnHandle_t handle) {
  require(Handles<cudnnContext>::get(handle).context == current(),
          "a cuDNN handle of another context");
}

template <class... Arguments>
void real(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcudnn_graph.so.9", RTLD_LAZY);
  require(reinterpret_cast<cudnnStatus_t (*)(Arguments...)>(dlsym(library, name))(arguments...) ==
              CUDNN_STATUS_SUCCESS,
          "the real cuDNN refuses a descriptor");
}

// Tensors must be dense, and either channels-last in f32 or bf16, or channels-first in f64. The
// real library has every pass for those.
struct Tensor {
  explicit Tensor(const Descriptor& tensor)
      : type(static_cast<cudnnDataType_t>(tensor.one(CUDNN_ATTR_TENSOR_DATA_TYPE))),
        id(tensor.one(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        alignment(tensor.one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)) {
    const auto& dims = tensor.all(CUDNN_ATTR_TENSOR_DIMENSIONS);
    std::tie(n, c, h, w) = std::tuple(dims.at(0), dims.at(1), dims.at(2), dims.at(3));
    require(std::ranges::equal(tensor.all(CUDNN_ATTR_TENSOR_STRIDES), strides()),
            "a tensor is neither dense NHWC f32 nor dense NCHW f64");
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

  cudnnDataType_t type;
  std::int64_t id, alignment;
  int n = 0, c = 0, h = 0, w = 0;
};

#define BY_PASS(forward, data, filter)                             \
  std::array{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##data,     \
             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_##filter, \
             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forward}[output]

struct Problem {
  explicit Problem(const Descriptor& operation)
      : output(operation.kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ? 2
               : operation.kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR
                   ? 1
                   : 0),
        x(operation.part(BY_PASS(X, DX, X))),
        w(operation.part(BY_PASS(W, W, DW))),
        y(operation.part(BY_PASS(Y, DY, DY))),
        groups(x.c / w.c) {
    const Descriptor& sliding = operation.part(BY_PASS(CONV_DESC, CONV_DESC, CONV_DESC));
    const auto both = [&](Descriptor::Attribute name) {
      return std::tuple(sliding.all(name).at(0), sliding.all(name).at(1));
    };
    std::tie(pad_h, pad_w) = both(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    std::tie(stride_h, stride_w) = both(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    std::tie(gap_h, gap_w) = both(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const auto [after_h, after_w] = both(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
    require(y.n == x.n && y.c == w.n &&
                y.h == (x.h + pad_h + after_h - (w.h - 1) * gap_h - 1) / stride_h + 1 &&
                y.w == (x.w + pad_w + after_w - (w.w - 1) * gap_w - 1) / stride_w + 1,
            "the output's extents do not fit");
    require(w.c * groups == x.c && w.n % groups == 0, "the groups do not fit the filter");
    require(sliding.one(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
            "not a correlation");
    require(w.type == x.type && y.type == x.type, "the types differ");
    require(sliding.one(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) ==
                (x.type == CUDNN_DATA_BFLOAT16 ? CUDNN_DATA_FLOAT : x.type),
            "the sums have the wrong type");
    const std::int64_t one = x.type == CUDNN_DATA_DOUBLE ? std::bit_cast<std::int64_t>(1.0)
                                                         : std::bit_cast<std::int32_t>(1.0F);
    require(operation.one(BY_PASS(ALPHA, ALPHA, ALPHA)) == one &&
                operation.one(BY_PASS(BETA, BETA, BETA)) == 0,
            "alpha and beta are not 1 and 0, in the type of the sums");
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

  int output;  // 0 for x, 1 for w and 2 for y.
  Tensor x, w, y;
  int groups, pad_h = 0, pad_w = 0, stride_h = 0, stride_w = 0, gap_h = 0, gap_w = 0;
};

// How an engine behaves. Only the last two are fit for every use.
enum class Trait : std::uint8_t {
  unsupported,  // Its plan cannot be finalized.
  noisy,        // It mixes neighbouring windows, as FFT and Winograd do.
  narrowing,    // It rounds its operands to f16.
  greedy,       // It wants more workspace than there is.
  broken,       // It fails only when it is run.
  varying,      // It is not deterministic.
  tensor_cores,
  sound
};

// A pass's engines, in the order in which the heuristics give them. The fallback mode has the last.
std::vector<Trait> offers_for(const Problem& p) {
  using enum Trait;
  std::vector offers{noisy, narrowing, unsupported, tensor_cores, sound};
  if (p.output == 2) offers.insert(offers.begin(), {greedy, broken});
  if (p.output != 2) offers.insert(offers.begin(), varying);
  return offers;
}

Trait trait_of(const Descriptor& engine) {
  return offers_for(Problem(*engine.operation)).at(engine.offer);
}

std::vector<std::int64_t> notes_of(Trait trait) {
  if (trait == Trait::noisy) return {CUDNN_NUMERICAL_NOTE_WINOGRAD};
  if (trait == Trait::narrowing) return {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS};
  if (trait == Trait::varying) return {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
  if (trait == Trait::tensor_cores) return {CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
  return {};
}

std::size_t workspace_of(const Problem& p, Trait trait) {
  if (trait == Trait::greedy) return refuses("workspace") ? gpu_bytes() / 10 : gpu_bytes() * 512;
  return p.y.size() * sizeof(float) + static_cast<std::size_t>(trait);
}

// `buffers` are x, w and y.
template <class T, class Stored = T>
void convolve(cudnnHandle_t handle, const Problem& p, Trait trait,
              std::array<const void*, 3> buffers, void* workspace) {
  require(trait != Trait::narrowing, "a convolution that may round to f16");
  require(reinterpret_cast<std::uintptr_t>(workspace) % 16 == 0, "a misaligned workspace");
  require(trait != Trait::broken && !refuses("convolutions"), "");
  const std::size_t bytes = workspace_of(p, trait);
  const int output = p.output;
  const bool backwards = trait == Trait::varying && ++handle->calls % 2 == 0;
  // Tensor cores need channels in multiples of 8.
  const bool tf32 = trait == Trait::tensor_cores;
  const Cost cost{1, 2L * p.y.size() * p.w.c * p.w.h * p.w.w,
                  (tf32 || sizeof(Stored) == 2) && sizeof(T) == 4 && (p.w.c | p.w.n) % 8 == 0};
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
          p.for_each_term(backwards, [&](std::array<int, 3> at) {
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

std::size_t width_of(cudnnBackendAttributeType_t type) {
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                 type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR
             ? 8
             : 4;
}

// The type that the manual gives to each attribute that has no twin to check it.
void require_type(Descriptor::Attribute name, cudnnBackendAttributeType_t type) {
  static const std::map<Descriptor::Attribute, cudnnBackendAttributeType_t> types{
      {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE},
      {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE},
      {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE},
      {CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE},
      {CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE},
      {CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64}};
  require(type == (types.contains(name) ? types.at(name) : CUDNN_TYPE_BACKEND_DESCRIPTOR),
          "a cuDNN attribute has the wrong type");
}

// Fills the descriptors that the caller has made. Returns how many, or without any how many there
// are.
std::int64_t give_parts(const Descriptor& from, Descriptor::Attribute name,
                        std::span<void* const> parts) {
  const bool lists = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
  const Descriptor* operation =
      lists ? &from.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).part(CUDNN_ATTR_OPERATIONGRAPH_OPS)
            : from.operation;
  const int last = static_cast<int>(offers_for(Problem(*operation)).size()) - 1;
  const bool is_fallback =
      lists && from.one(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK;
  const int offered = lists && !is_fallback ? last : 1;
  if (parts.empty()) return offered;
  const auto count = std::min<std::int64_t>(std::ssize(parts), offered);
  for (int i = 0; i < count; ++i) {
    Descriptor& part = Descriptor::of(parts[i]);
    require(
        part.kind == (lists ? CUDNN_BACKEND_ENGINECFG_DESCRIPTOR : CUDNN_BACKEND_ENGINE_DESCRIPTOR),
        "a cuDNN descriptor of the wrong kind");
    part.operation = operation;
    part.offer = !lists ? from.offer : is_fallback ? last : i;
    part.is_final = true;
  }
  return count;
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
  return checked([&] { require_current(handle), Handles<cudnnContext>::remove(handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return checked([&] { require_current(handle), handle->stream = &stream_in_context(stream); });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* made) {
  constexpr std::array played{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                              CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                              CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                              CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  return checked([&] {
    Descriptor descriptor{kind};
    if (std::ranges::count(played, kind) == 0)
      real("cudnnBackendCreateDescriptor", kind, &descriptor.twin);
    *made = Handles<Descriptor>::add(std::move(descriptor));
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  const std::scoped_lock lock(mutex());
  Descriptor& descriptor = Descriptor::of(handle);
  if (descriptor.twin != nullptr) real("cudnnBackendDestroyDescriptor", descriptor.twin);
  Handles<Descriptor>::remove(&descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  return checked([&] {
    Descriptor& descriptor = Descriptor::of(handle);
    require(!descriptor.is_final, "a cuDNN descriptor is set after it is finalized");
    auto& values = descriptor.values[name] = std::vector<std::int64_t>(count);
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(&values[i], static_cast<const char*>(elements) + i * width_of(type),
                  width_of(type));
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      require(count == 1 && descriptor.part(name).is_final,
              "a part of a cuDNN descriptor is not finalized");
      elements = static_cast<const void*>(&descriptor.part(name).twin);
    }
    if (descriptor.twin == nullptr) return require_type(name, type);
    real("cudnnBackendSetAttribute", descriptor.twin, name, type, count, elements);
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  return checked([&] {
    Descriptor& descriptor = Descriptor::of(handle);
    if (descriptor.twin != nullptr) real("cudnnBackendFinalize", descriptor.twin);
    if (descriptor.kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      require_current(
          std::bit_cast<cudnnHandle_t>(descriptor.one(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)));
    if (descriptor.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
      may_block("cuDNN's plans");
      require_current(
          std::bit_cast<cudnnHandle_t>(descriptor.one(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)));
      const Descriptor& engine = descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
      require(trait_of(engine) != Trait::unsupported, "");
      std::tie(descriptor.operation, descriptor.offer) = std::tie(engine.operation, engine.offer);
    }
    descriptor.is_final = true;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted,
                                       int64_t* count, void* elements) {
  return checked([&] {
    const Descriptor& descriptor = Descriptor::of(handle);
    require(descriptor.is_final, "a cuDNN descriptor is read before it is finalized");
    require_type(name, type);
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      *count = give_parts(descriptor, name,
                          {static_cast<void**>(elements), static_cast<std::size_t>(wanted)});
      return;
    }
    std::vector<std::int64_t> values;
    if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) values = notes_of(trait_of(descriptor));
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
      values.push_back(
          static_cast<int64_t>(workspace_of(Problem(*descriptor.operation), trait_of(descriptor))));
    *count = std::min(wanted, std::ssize(values));
    for (int64_t i = 0; i < *count; ++i)
      std::memcpy(static_cast<char*>(elements) + i * width_of(type), &values[i], width_of(type));
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return checked([&] {
    require_current(handle);
    const Descriptor& chosen = Descriptor::of(plan);
    const Descriptor& arguments = Descriptor::of(pack);
    require(chosen.is_final && arguments.is_final,
            "a cuDNN descriptor is run before it is finalized");
    const Problem p(*chosen.operation);
    const auto address = [&](const Tensor& tensor) {
      const auto& ids = arguments.all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
      const std::int64_t bits = arguments.all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                                    .at(std::ranges::find(ids, tensor.id) - ids.begin());
      require(bits % tensor.alignment == 0, "a misaligned cuDNN operand");
      return std::bit_cast<const void*>(bits);
    };
    (p.x.type == CUDNN_DATA_FLOAT ? convolve<float>
     : p.x.type == CUDNN_DATA_BFLOAT16
         ? convolve<float, Bf16>
         : convolve<double>)(handle, p, trait_of(chosen),
                             {address(p.x), address(p.w), address(p.y)},
                             std::bit_cast<void*>(
                                 arguments.one(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)));
  });
}
