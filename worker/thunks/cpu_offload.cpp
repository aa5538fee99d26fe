// Runs an op that only the CPU computes, on a rank whose device is a GPU. It copies the
// inputs out of the device, waits for them, and copies the outputs back.
#include <algorithm>

#include "core/storage.hpp"
#include "worker/thunks/thunk.hpp"

namespace tutti::detail {
namespace {

class CpuOffload {
 public:
  CpuOffload(const Work& work, const Sizes& sizes)
      : cpu_(open_cpu_device()), launch_(cpu_->prepare(work)) {
    for (const auto& [dtype, shape] : sizes.in) inputs_.push_back(add_buffer(dtype, shape));
    for (const auto& [dtype, shape] : sizes.out) outputs_.push_back(add_buffer(dtype, shape));
  }

  void operator()(std::span<void* const> on_gpu, Backend& backend) const {
    Device& gpu = backend.device;
    auto address = on_gpu.begin();
    for (const Array& input : inputs_) {
      gpu.copy(data_of(input), *address++, bytes_of(input), Direction::to_cpu, Stream::compute);
    }
    backend.synchronize();  // The GPU has then also read the outputs of the last run.
    {
      const DeviceGuard guard(*cpu_);
      launch_->run(buffers_);
    }
    for (const Array& output : outputs_) {
      gpu.copy(*address++, data_of(output), bytes_of(output), Direction::to_device,
               Stream::compute);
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

bool needs_cpu(const Step& step) {
  const auto* scan = step.as<step::Scan>();
  return scan != nullptr ? std::ranges::any_of(scan->body[0].steps, needs_cpu)
                         : step.computes<op::LinearAlgebra>() != nullptr;
}

Computation make_cpu_offload(const Work& work, const Sizes& sizes) {
  return CpuOffload(work, sizes);
}

}  // namespace tutti::detail
