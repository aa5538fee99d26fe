#include "device/cuda/dnn.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/fast_paths.hpp"
#include "core/message.hpp"
#include "device/cuda/dnn_algorithms.hpp"

namespace tutti::detail::cuda {

using std::int64_t;

// One of a convolution's three buffers, seen as [outer, rows, columns]. tutti keeps images
// channels-last and weights channels-first, so cuDNN needs the last two axes of one or the other
// swapped.
struct ConvolutionOperand {
  int64_t outer, rows, columns;
  bool swapped;
  std::unique_ptr<Launch> transpose{};  // Null if the swap would move nothing.
};

namespace {

constexpr std::size_t workspace_alignment = 256;

// cuDNN counts elements in an int.
bool fits_cudnn(const work::Convolution& w) {
  const auto padded = [](const work::WindowDim& s) { return s.in + 2 * s.padding; };
  const auto size = [&](int64_t depth, int64_t pixels) {
    return static_cast<double>(w.batch * depth) * static_cast<double>(pixels);
  };
  const double images = std::max(size(w.channels, padded(w.height) * padded(w.width)),
                                 size(w.filters, w.height.out * w.width.out));
  constexpr int most = std::numeric_limits<int>::max();
  return images < most && w.filters * (w.channels / w.groups) * w.height.taps * w.width.taps < most;
}

std::string describe(const work::Convolution& w) {
  constexpr std::array passes{"", "the image gradient of ", "the weight gradient of "};
  return cat(passes.at(static_cast<std::size_t>(w.pass)), "conv2d of ", w.dtype,
             Shape{w.batch, w.channels, w.height.in, w.width.in}, " by ",
             Shape{w.filters, w.channels / w.groups, w.height.taps, w.width.taps});
}

// Returns the operands in the order of the pass's buffers: two inputs, and then the output.
std::array<ConvolutionOperand, 3> operands_of(const work::Convolution& w) {
  const bool last = runs_channels_last(w);
  ConvolutionOperand x{w.batch, w.height.in * w.width.in, w.channels, !last};
  ConvolutionOperand y{w.batch, w.height.out * w.width.out, w.filters, !last};
  ConvolutionOperand weights{w.filters, w.channels / w.groups, w.height.taps * w.width.taps, last};
  using enum work::Convolution::Pass;
  if (w.pass == forward) return {std::move(x), std::move(weights), std::move(y)};
  if (w.pass == image_gradient) return {std::move(y), std::move(weights), std::move(x)};
  return {std::move(x), std::move(y), std::move(weights)};
}

// Returns the work that turns [outer, rows, columns] into [outer, columns, rows].
work::Elementwise transposition(DType from, DType to, int64_t outer, int64_t rows,
                                int64_t columns) {
  using Program = work::Elementwise;
  Program program{
      {outer, columns, rows}, 1, {{from, Program::Load{0, 0, {rows * columns, 1, columns}}}}, {0}};
  if (to == from) return program;
  program.values.push_back({to, Program::Apply{Fn::cast, {0}}});
  program.outputs = {1};
  return program;
}

}  // namespace

// Runs the best algorithm that works. An algorithm can still fail when it is run, or want more
// memory than the GPU has left. It is then dropped for good, and the next is tried.
class Dnn::Convolution final : public Launch {
 public:
  Convolution(Dnn& dnn, const work::Convolution& work, Preparer plain)
      : dnn_(dnn),
        device_(dnn.device_),
        work_(work),
        operands_(operands_of(work)),
        prepare_plain_(std::move(plain)) {
    try {
      algorithms_ = algorithms_for(work, dnn.handle(), device_.options());
    } catch (const Error& error) {
      failure_ = error.what();
    }
    // An algorithm that wants a large part of the GPU is the last resort.
    const std::size_t ample =
        std::max<std::size_t>(256 << 20, device_.context().memory_bytes() / 32);
    std::ranges::stable_sort(algorithms_, {}, [&](const ConvolutionAlgorithm& algorithm) {
      return std::max(algorithm.workspace_bytes, ample);
    });
    for (int i = 0; auto& [outer, rows, columns, swapped, transpose] : operands_) {
      const bool is_output = i++ == 2;
      // cuDNN rounds a weight gradient to the dtype of the images, so it may need widening.
      const DType to = is_output ? work.result_dtype() : work.dtype;
      if (to == work.dtype && (!swapped || rows == 1 || columns == 1)) continue;
      transpose = device_.prepare(is_output ? transposition(work.dtype, to, outer, columns, rows)
                                            : transposition(work.dtype, to, outer, rows, columns));
    }
    if (algorithms_.empty() || algorithms_[0].workspace_bytes > ample) return;
    dnn.expected_bytes_ =
        std::max(dnn.expected_bytes_, copy_offsets({})[3] + algorithms_[0].workspace_bytes);
  }

  void run(std::span<void* const> buffers) override {
    // cuDNN loads a kernel when a shape first needs it.
    if (!std::exchange(has_run_, true)) device_.await_collectives();
    for (; !algorithms_.empty(); algorithms_.erase(algorithms_.begin())) {
      try {
        return convolve(algorithms_[0], {buffers[0], buffers[1], buffers[2]});
      } catch (const Error& error) {
        failure_ = error.what();
      }
      device_.await_collectives();
    }
    if (!plain_) {
      device_.options().on_fallback(
          Fallback::plain_convolution,
          cat("cuDNN has no algorithm that works for ", describe(work_),
              failure_.empty() ? "" : "; the last to be tried gave: ", failure_));
      plain_ = prepare_plain_();
    }
    plain_->run(buffers);
  }

 private:
  using Buffers = std::array<void*, 3>;

  std::size_t bytes_of(int i) const {
    return operands_[i].outer * operands_[i].rows * operands_[i].columns * size_of(work_.dtype);
  }

  // An operand that is transposed or misaligned has a copy in the scratch block. The copy of
  // operand i lies from offset i to offset i + 1, and the algorithm's workspace starts at the last
  // offset.
  std::array<std::size_t, 4> copy_offsets(const Buffers& buffers) const {
    std::array<std::size_t, 4> offsets{};
    for (int i = 0; i < 3; ++i) {
      const bool copied = operands_[i].transpose || address_of(buffers[i]) % operand_alignment != 0;
      offsets[i + 1] = offsets[i] + (copied ? round_up(bytes_of(i), workspace_alignment) : 0);
    }
    return offsets;
  }

  void copy(int i, void* to, void* from) {
    if (to == from) return;
    if (operands_[i].transpose) return operands_[i].transpose->run(std::array{from, to});
    device_.copy(to, from, bytes_of(i), Direction::on_device, Stream::compute);
  }

  void convolve(const ConvolutionAlgorithm& algorithm, const Buffers& buffers) {
    const auto offsets = copy_offsets(buffers);
    const std::size_t bytes = offsets[3] + algorithm.workspace_bytes;
    if (blocks_.empty() || blocks_.back().bytes < bytes) blocks_.push_back(dnn_.block_of(bytes));
    auto* const scratch = static_cast<std::byte*>(blocks_.back().memory.get());
    Buffers given = buffers;
    for (int i = 0; i < 3; ++i) {
      if (offsets[i + 1] > offsets[i]) given[i] = scratch + offsets[i];
    }
    for (const int input : {0, 1}) copy(input, given[input], buffers[input]);
    check(algorithm.run(given, scratch + offsets[3]), "convolve");
    copy(2, buffers[2], given[2]);
  }

  Dnn& dnn_;
  CudaDevice& device_;
  work::Convolution work_;
  std::array<ConvolutionOperand, 3> operands_;
  std::vector<ConvolutionAlgorithm> algorithms_;  // Those that have not failed, best first.
  Preparer prepare_plain_;
  std::unique_ptr<Launch> plain_;
  // Every block that this launch has used is kept, since a recording may hold its address.
  std::vector<Block> blocks_;
  std::string failure_;
  bool has_run_ = false;
};

cudnnContext* Dnn::handle() {
  if (handle_) return handle_.get();
  cudnnHandle_t handle = nullptr;
  check(cudnn().cudnnCreate(&handle), "start cuDNN");
  auto owner = device_.context().own(handle, cudnn().cudnnDestroy);
  check(cudnn().cudnnSetStream(handle, device_.streams()[Stream::compute]), "start cuDNN");
  handle_ = std::move(owner);
  return handle;
}

// A plan prepares all of its launches before it runs any, so one block usually serves them all.
Dnn::Block Dnn::block_of(std::size_t bytes) {
  if (block_.memory && block_.bytes >= bytes) return block_;
  if (const std::size_t expected = std::exchange(expected_bytes_, 0); expected > bytes) {
    try {
      return block_ = {device_.allocate(expected), expected};
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): there may be room for less.
    }
  }
  return block_ = {device_.allocate(bytes), bytes};
}

std::unique_ptr<Launch> Dnn::prepare(const work::Convolution& work, const Preparer& plain) {
  if (work.batch == 0 || !is_enabled(FastPath::convolution)) return plain();
  std::string obstacle = locate(cudnn_spec()).problem;
  if (!fits_cudnn(work))
    obstacle = describe(work) + " has 2^31 elements or more; use more `slices`";
  if (!obstacle.empty()) {
    device_.options().on_fallback(Fallback::plain_convolution, obstacle);
    return plain();
  }
  device_.await_collectives();
  return std::make_unique<Convolution>(*this, work, plain);
}

}  // namespace tutti::detail::cuda
