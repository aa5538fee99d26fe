// The tuned device: one thread, computing in host memory.
#include "device/device.hpp"

#include "device/cpu/launch.hpp"
#include "device/cpu/libraries.hpp"

namespace tutti::detail {
namespace {

class CpuDevice final : public Device {
 public:
  std::string describe() const override {
    return std::string("cpu (") + context_.kernels.name + ")";
  }

  void enter() override {
    if (depth_++ == 0) users_threads_ = cpu::exchange_library_threads(1);
  }
  void leave() noexcept override {
    if (--depth_ == 0) cpu::exchange_library_threads(users_threads_);
  }

  std::unique_ptr<Launch> prepare(const Work& work) override {
    return std::visit([&](const auto& kind) { return cpu::prepare(kind, context_); }, work);
  }

 private:
  cpu::Context context_{cpu::best_kernels(), micro_batch(), {}};
  int depth_ = 0;
  int users_threads_ = 1;
};

}  // namespace

std::unique_ptr<Device> open_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace tutti::detail
