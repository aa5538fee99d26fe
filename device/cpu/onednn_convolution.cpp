// f32 convolution by oneDNN 2 or 3. The images stay as they are. The weights are reordered into
// scratch at each run, because each pass wants a layout of its own and they change between runs.
#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <limits>
#include <string_view>

#include "core/message.hpp"
#include "device/cpu/convolution.hpp"

namespace tutti::detail::cpu {
namespace {

using dnnl::memory;
using Pass = work::Convolution::Pass;
using Tag = memory::format_tag;

[[noreturn]] void report(const dnnl::error& error) {
  fail("conv2d: oneDNN ", error.what(), " (status ", static_cast<int>(error.status), ")");
}

struct Layouts {
  memory::desc x, y, users_weights, any_weights;
};

Layouts layouts_of(const work::Convolution& w) {
  constexpr auto f32 = memory::data_type::f32;
  memory::dims weights{w.filters / w.groups, w.channels / w.groups, w.height.taps, w.width.taps};
  if (w.groups > 1) weights.insert(weights.begin(), w.groups);
  return {{{w.batch, w.channels, w.height.in, w.width.in}, f32, Tag::nhwc},
          {{w.batch, w.filters, w.height.out, w.width.out}, f32, Tag::nhwc},
          {weights, f32, w.groups > 1 ? Tag::goihw : Tag::oihw},
          {weights, f32, Tag::any}};
}

// Returns a function that makes a primitive descriptor with either version of oneDNN.
// Version 2 takes the shapes in a struct of their own, and the attributes before the engine.
template <class Primitive, class... Hint>
auto describer(const dnnl::engine& engine, const Hint&... hint) {
  return [=](const auto&... shapes) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR < 3
    return typename Primitive::primitive_desc(typename Primitive::desc(shapes...), attributes,
                                              engine, hint...);
#else
    return typename Primitive::primitive_desc(engine, shapes..., hint..., attributes);
#endif
  };
}

dnnl::primitive_desc describe(const work::Convolution& w, const Layouts& layouts,
                              const dnnl::engine& engine) {
  const auto with = [&](const auto& make, auto... kind) {
    const memory::dims padding{w.height.padding, w.width.padding};
    return make(kind..., dnnl::algorithm::convolution_direct, layouts.x, layouts.any_weights,
                layouts.y, memory::dims{w.height.stride, w.width.stride},
                memory::dims{w.height.dilation - 1, w.width.dilation - 1}, padding, padding);
  };
  auto forward =
      with(describer<dnnl::convolution_forward>(engine), dnnl::prop_kind::forward_training);
  switch (w.pass) {
    case Pass::image_gradient:
      return with(describer<dnnl::convolution_backward_data>(engine, forward));
    case Pass::weight_gradient:
      return with(describer<dnnl::convolution_backward_weights>(engine, forward));
    case Pass::forward: break;
  }
  return forward;
}

// What oneDNN calls the three buffers of a pass.
std::array<int, 3> roles_of(Pass pass) {
  if (pass == Pass::forward) return {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (pass == Pass::image_gradient) return {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
  return {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
}

class Convolution final : public Launch {
 public:
  Convolution(Pass pass, const dnnl::primitive_desc& description, const Layouts& layouts,
              const dnnl::engine& engine, Scratch& scratch)
      : scratch_(scratch),
        stream_(engine),
        convolve_(description),
        weights_(pass == Pass::weight_gradient ? 2 : 1) {
    const auto unbound = [&](const memory::desc& layout) {
      return memory(layout, engine, DNNL_MEMORY_NONE);
    };
    const std::array roles = roles_of(pass);
    const auto wanted = [&](int role) {
      return unbound(description.query_md(dnnl::query::exec_arg_md, role));
    };
    for (int i = 0; i < 3; ++i) buffers_[i] = arguments_[roles[i]] = wanted(roles[i]);
    pad_ = arguments_[DNNL_ARG_SCRATCHPAD] = unbound(description.scratchpad_desc());
    packed_ = std::exchange(buffers_[weights_], unbound(layouts.users_weights));
    memory from = buffers_[weights_];
    memory to = packed_;
    if (pass == Pass::weight_gradient) std::swap(from, to);
    reorder_ = dnnl::reorder(from, to);
    reorder_arguments_ = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
    pad_offset_ = (packed_.get_desc().get_size() + alignment - 1) / alignment * alignment;
    scratch.reserve(pad_offset_ + pad_.get_desc().get_size());
  }

  void run(Buffers io) override try {
    for (int i = 0; i < 3; ++i) buffers_[i].set_data_handle(io[i]);
    packed_.set_data_handle(scratch_.data());
    pad_.set_data_handle(scratch_.data() + pad_offset_);
    if (weights_ == 1) reorder_.execute(stream_, reorder_arguments_);
    convolve_.execute(stream_, arguments_);
    if (weights_ == 2) reorder_.execute(stream_, reorder_arguments_);
    stream_.wait();
  } catch (const dnnl::error& error) {
    report(error);
  }

 private:
  Scratch& scratch_;
  dnnl::stream stream_;
  dnnl::primitive convolve_, reorder_;
  int weights_;  // The index of the weights among the buffers.
  std::array<memory, 3> buffers_;
  memory packed_, pad_;
  std::size_t pad_offset_;
  std::unordered_map<int, memory> arguments_, reorder_arguments_;
};

// oneDNN's kernels assume that every window meets the image, and that an image has 32-bit offsets.
bool suits_onednn(const work::Convolution& w) {
  const auto ordinary = [](const work::WindowDim& s) {
    return s.padding <= (s.taps - 1) * s.dilation && s.dilation <= s.in && s.stride <= s.in;
  };
  const std::int64_t image =
      std::max(w.height.in * w.width.in * w.channels, w.height.out * w.width.out * w.filters);
  // Its weight gradient is one f32 sum over each image, at best.
  if (w.pass == Pass::weight_gradient && w.height.out * w.width.out > 1 << 16) return false;
  return ordinary(w.height) && ordinary(w.width) && image < std::numeric_limits<int>::max() / 4;
}

}  // namespace

std::unique_ptr<Launch> prepare_with_onednn(const work::Convolution& work, Context& context) try {
  // Each worker must keep to one thread, which we cannot ask of a oneDNN that is built on TBB.
  const unsigned threading = dnnl_version()->cpu_runtime;
  if (threading != DNNL_RUNTIME_OMP && threading != DNNL_RUNTIME_SEQ) return nullptr;
  if (!suits_onednn(work)) return nullptr;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const Layouts layouts = layouts_of(work);
  const dnnl::primitive_desc description = describe(work, layouts, engine);
  // oneDNN's reference implementation is only its own last resort, so im2col is preferred.
  if (std::string_view(description.impl_info_str()).starts_with("ref")) return nullptr;
  return std::make_unique<Convolution>(work.pass, description, layouts, engine, context.scratch);
} catch (const dnnl::error& error) {
  if (error.status == dnnl_unimplemented) return nullptr;
  report(error);
}

}  // namespace tutti::detail::cpu
