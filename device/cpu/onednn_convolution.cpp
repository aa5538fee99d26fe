// Convolution by oneDNN, in f32 or bf16. The images stay as they are. The weights are reordered
// into scratch at each run, because each pass wants a layout of its own and they change between
// runs.
#include <algorithm>
#include <limits>

#include "device/cpu/convolution.hpp"
#include "device/cpu/onednn.hpp"

namespace tutti::detail::cpu {
namespace {

using dnnl::memory;
using Pass = work::Convolution::Pass;
using Tag = memory::format_tag;

struct Layouts {
  memory::desc x, y, users_weights, any_weights, forward_weights;
};

Layouts layouts_of(const work::Convolution& w) {
  const auto of_images = onednn::data_type(w.dtype);
  const auto of_weights = onednn::data_type(w.result_dtype());
  memory::dims weights{w.filters / w.groups, w.channels / w.groups, w.height.taps, w.width.taps};
  if (w.groups > 1) weights.insert(weights.begin(), w.groups);
  return {{{w.batch, w.channels, w.height.in, w.width.in}, of_images, Tag::nhwc},
          {{w.batch, w.filters, w.height.out, w.width.out}, of_images, Tag::nhwc},
          {weights, of_weights, w.groups > 1 ? Tag::goihw : Tag::oihw},
          {weights, of_weights, Tag::any},
          {weights, of_images, Tag::any}};
}

dnnl::primitive_desc describe(const work::Convolution& w, const Layouts& layouts,
                              const dnnl::engine& engine) {
  const auto with = [&](const auto& make, const memory::desc& weights, auto... kind) {
    const memory::dims padding{w.height.padding, w.width.padding};
    return make(kind..., dnnl::algorithm::convolution_direct, layouts.x, weights, layouts.y,
                memory::dims{w.height.stride, w.width.stride},
                memory::dims{w.height.dilation - 1, w.width.dilation - 1}, padding, padding);
  };
  auto forward = with(onednn::describer<dnnl::convolution_forward>(engine, {}),
                      layouts.forward_weights, dnnl::prop_kind::forward_training);
  switch (w.pass) {
    case Pass::image_gradient:
      return with(onednn::describer<dnnl::convolution_backward_data>(engine, {}, forward),
                  layouts.any_weights);
    case Pass::weight_gradient:
      return with(onednn::describer<dnnl::convolution_backward_weights>(engine, {}, forward),
                  layouts.any_weights);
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
    onednn::report("conv2d", error);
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
  if (!onednn::is_usable(work.dtype) || !suits_onednn(work)) return nullptr;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const Layouts layouts = layouts_of(work);
  const dnnl::primitive_desc description = describe(work, layouts, engine);
  if (onednn::is_reference(description)) return nullptr;
  return std::make_unique<Convolution>(work.pass, description, layouts, engine, context.scratch);
} catch (const dnnl::error& error) {
  if (error.status == dnnl_unimplemented) return nullptr;
  onednn::report("conv2d", error);
}

}  // namespace tutti::detail::cpu
