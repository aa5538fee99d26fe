// The thunk that runs a user's kernel. The kernel's body sees arrays in CPU memory, so on a GPU its
// inputs are copied out of the device and its outputs are copied back.
#include <algorithm>

#include "compile/registry.hpp"
#include "core/message.hpp"
#include "core/storage.hpp"
#include "worker/run/call_frame.hpp"
#include "worker/user_code.hpp"

namespace tutti::detail {
namespace {

class UserKernelThunk {
 public:
  UserKernelThunk(const step::UserKernel& kernel, const Sizes& sizes)
      : body_(kernel_info(kernel.body).body), first_run_(kernel.first_run) {
    for (const auto& [dtype, shape] : sizes.in) inputs_.push_back(wrap(dtype, shape, nullptr));
    for (const auto& [dtype, shape] : sizes.out) outputs_.push_back(wrap(dtype, shape, nullptr));
  }

  void operator()(const Step& step, CallFrame& frame) {
    if (first_run_ < 0) return run(step, frame);
    // Several micro-batch loops need the outputs. The first runs the body and saves them.
    std::vector<std::byte>& saved = frame.kernel_outputs[{first_run_, frame.micro_batch.index}];
    if (&step != &frame.schedule->steps[first_run_]) return restore(step, frame, saved);
    run(step, frame);
    saved.clear();
    for (const Array& output : outputs_)
      saved.insert(saved.end(), data_of(output), data_of(output) + bytes_of(output));
  }

 private:
  void run(const Step& step, CallFrame& frame) {
    Backend& backend = frame.backend;
    for (int i = 0; Array & input : inputs_) {
      void* buffer = frame.address(step.inputs[i++]);
      backend.mirror(input, buffer);
      backend.device.copy(data_of(input), buffer, bytes_of(input), Direction::to_cpu,
                          Stream::compute);
    }
    backend.synchronize();  // The GPU has then also read the outputs of the last run.
    for (int i = 0; Array & output : outputs_) {
      backend.mirror(output, frame.address(step.outputs[i++]));
      std::fill_n(data_of(output), bytes_of(output), std::byte{});
    }
    Access::inputs(call_) = inputs_;
    Access::outputs(call_) = outputs_;
    Access::payload(call_) = step.as<step::UserKernel>()->payload;
    Access::rank(call_) = backend.mailbox.rank();
    Access::first_row(call_) = step.per_micro_batch && !step.expert ? frame.first_row() : 0;
    {
      const UserCodeScope scope(backend.device);
      body_(call_);
    }
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      const Array& declared = outputs_[i];
      const Array& given = call_.output(i);  // The body may have assigned another array to it.
      if (given.dtype() != declared.dtype() || given.shape() != declared.shape()) {
        fail("output ", i, " is declared as ", declared.dtype(), declared.shape(),
             ", but the body set it to ", given.dtype(), given.shape());
      }
      copy_bytes(data_of(declared), data_of(given), bytes_of(declared));
      backend.device.copy(frame.address(step.outputs[i]), data_of(declared), bytes_of(declared),
                          Direction::to_device, Stream::compute);
    }
  }

  void restore(const Step& step, CallFrame& frame, std::span<const std::byte> saved) const {
    for (int i = 0; const Array& output : outputs_) {
      ensure(bytes_of(output) <= saved.size());
      frame.backend.device.copy(frame.address(step.outputs[i++]), saved.data(), bytes_of(output),
                                Direction::to_device, Stream::compute);
      saved = saved.subspan(bytes_of(output));
    }
  }

  const std::function<void(KernelCall&)>& body_;
  int first_run_;
  std::vector<Array> inputs_, outputs_;  // They mirror the step's buffers.
  KernelCall call_;
};

}  // namespace

Thunk make_thunk(const step::UserKernel& kernel, const StepShapes& shapes) {
  return UserKernelThunk(kernel, shapes.sizes());
}

}  // namespace tutti::detail
