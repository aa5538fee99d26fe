// The thunk for an op that only the CPU computes, on a rank whose device is a GPU. It copies the
// inputs out of the device, waits for them, and copies the outputs back.
#include "core/storage.hpp"
#include "worker/run/call_frame.hpp"

namespace tutti::detail {
namespace {

class CpuOffloadThunk {
 public:
  CpuOffloadThunk(const Work& work, const Sizes& sizes)
      : cpu_(open_cpu_device()), launch_(cpu_->prepare(work)) {
    for (const auto& [dtype, shape] : sizes.in) inputs_.push_back(add_buffer(dtype, shape));
    for (const auto& [dtype, shape] : sizes.out) outputs_.push_back(add_buffer(dtype, shape));
  }

  void operator()(const Step& step, CallFrame& frame) const {
    Device& gpu = frame.backend.device;
    for (int i = 0; const Array& input : inputs_) {
      gpu.copy(data_of(input), frame.address(step.inputs[i++]), bytes_of(input), Direction::to_cpu,
               Stream::compute);
    }
    frame.backend.synchronize();  // The GPU has then also read the outputs of the last run.
    {
      const DeviceGuard guard(*cpu_);
      launch_->run(buffers_);
    }
    for (int i = 0; const Array& output : outputs_) {
      gpu.copy(frame.address(step.outputs[i++]), data_of(output), bytes_of(output),
               Direction::to_device, Stream::compute);
    }
  }

 private:
  Array add_buffer(DType dtype, const Shape& shape) {
    Array array = uninitialized(dtype, shape);
    buffers_.push_back(data_of(array));
    return array;
  }

  std::shared_ptr<Device> cpu_;
  std::shared_ptr<Launch> launch_;
  std::vector<Array> inputs_, outputs_;
  std::vector<void*> buffers_;
};

}  // namespace

Thunk make_cpu_offload_thunk(const Work& work, const Sizes& sizes) {
  return CpuOffloadThunk(work, sizes);
}

}  // namespace tutti::detail
