// What the CUDA plugin exports.
#include "collectives/nccl/communicator.hpp"
#include "device/cuda/device.hpp"
#include "device/cuda_plugin.hpp"

namespace tutti::detail::cuda {
namespace {

std::unique_ptr<Device> open_device(int index, GpuOptions options) {
  return std::make_unique<CudaDevice>(index, options);
}

bool nccl_loads() {
#ifdef TUTTI_HAVE_NCCL
  return nccl_is_installed();
#else
  return false;
#endif
}

std::unique_ptr<Communicator> open_nccl([[maybe_unused]] Device& device,
                                        [[maybe_unused]] const NcclGroup& group) {
#ifdef TUTTI_HAVE_NCCL
  if (auto* gpu = dynamic_cast<CudaDevice*>(&device)) return open_nccl_communicator(*gpu, group);
#endif
  return nullptr;
}

}  // namespace

extern "C"
    [[gnu::visibility("default")]] const CudaDevices tutti_cuda_devices{count_gpus, open_device};
extern "C" [[gnu::visibility("default")]] const NcclEntry tutti_nccl_entry{nccl_loads, open_nccl};

}  // namespace tutti::detail::cuda
