// The CPU device. It computes at once, on the calling thread, in CPU memory.
#include "device/device.hpp"

#include "device/cpu/launch.hpp"

#ifdef HAS_ONEDNN
#include <omp.h>
#endif

namespace tutti::detail {
namespace {

// Sets how many OpenMP threads oneDNN may use when this thread calls it. Returns the old count.
int exchange_openmp_threads([[maybe_unused]] int count) noexcept {
#ifdef HAS_ONEDNN
  const int old = omp_get_max_threads();
  if (old != count) omp_set_num_threads(count);
  return old;
#else
  return 1;
#endif
}

class CpuDevice final : public Device {
 public:
  std::string describe() const override {
    return std::string("cpu (") + context_.kernels.name + ")";
  }

  // Each worker has one core, so oneDNN is kept to one thread while the device is in use.
  void enter() override {
    if (depth_++ == 0) users_threads_ = exchange_openmp_threads(1);
  }
  void leave() noexcept override {
    if (--depth_ == 0) exchange_openmp_threads(users_threads_);
  }

  std::unique_ptr<Launch> prepare(const Work& work) override {
    return std::visit([&](const auto& kind) { return cpu::prepare(kind, context_); }, work);
  }

 private:
  cpu::Context context_{cpu::best_kernels(), micro_batch()};
  int depth_ = 0;
  int users_threads_ = 1;
};

}  // namespace

std::unique_ptr<Device> open_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace tutti::detail
