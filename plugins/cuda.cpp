// What the CUDA plugin exports.
#include "collectives/nccl/communicator.hpp"
#include "collectives/nccl/session.hpp"
#include "device/cuda/compiler.hpp"
#include "device/cuda/device.hpp"
#include "device/cuda/dnn_api.hpp"
#include "device/cuda_plugin.hpp"

namespace tutti::detail::cuda {
namespace {

NvidiaLibraries find_libraries() {
  // cuDNN uses cuBLAS and NVRTC too. It comes after them, and so gets the copies that tutti has.
  return {locate(driver_spec(), true), locate(nvrtc_spec(), true), locate(cublas_spec(), true),
          locate(cudnn_spec(), true), locate(nccl_spec(), true)};
}

void use_libraries(const NvidiaLibraries& libraries) {
  std::apply([](const auto&... files) { (adopt(files), ...); }, NvidiaLibraries::fields(libraries));
  nvrtc();
  cublas();
}

void check_usable(const GpuInfo& gpu) {
  target_for(gpu.arch);
  cublas();
}

std::unique_ptr<Device> open_device(int index, GpuOptions options) {
  return std::make_unique<CudaDevice>(index, options);
}

std::unique_ptr<Communicator> open_nccl(Device& device, const NcclGroup& group) {
  return open_nccl_communicator(dynamic_cast<CudaDevice&>(device), group);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const CudaDevices tutti_cuda_devices{
    list_gpus, check_usable, find_libraries, use_libraries, open_device};
extern "C" [[gnu::visibility("default")]] const NcclEntry tutti_nccl_entry{open_nccl};

}  // namespace tutti::detail::cuda
