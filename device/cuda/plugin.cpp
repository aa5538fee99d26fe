// The one symbol that the plugin exports.
#include "collectives/nccl/communicator.hpp"
#include "device/cuda/device.hpp"
#include "device/cuda_plugin.hpp"

namespace tutti::detail::cuda {
namespace {

std::unique_ptr<Device> open_device(int index, GpuOptions options) {
  return std::make_unique<CudaDevice>(index, options);
}

std::unique_ptr<Communicator> open_nccl([[maybe_unused]] Device& device,
                                        [[maybe_unused]] const NcclGroup& group) {
#ifdef TUTTI_HAVE_NCCL
  if (auto* gpu = dynamic_cast<CudaDevice*>(&device)) return open_nccl_communicator(*gpu, group);
#endif
  return nullptr;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const CudaPlugin tutti_cuda_plugin{
    TUTTI_PLUGIN_VERSION, count_gpus, open_device, open_nccl};

}  // namespace tutti::detail::cuda
