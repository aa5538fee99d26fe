// The entry points of the CUDA plugin, libtutti_cuda.so: one table for devices
// (device/cuda_plugin.hpp) and one for NCCL (collectives/nccl/bootstrap.hpp).
#include "collectives/nccl/comm_handle.hpp"
#include "device/cuda/compiler.hpp"
#include "device/cuda/device.hpp"
#include "device/cuda/dnn_api.hpp"
#include "device/cuda_plugin.hpp"

namespace tutti::detail::cuda {
namespace {

NvidiaLibraries find_libraries() {
  // cuDNN uses cuBLAS and NVRTC too. It is loaded after them, so that it gets the copies tutti
  // chose.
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

}  // namespace

extern "C" [[gnu::visibility("default")]] const CudaDevices tutti_cuda_devices{
    list_gpus, check_usable, find_libraries, use_libraries, open_device};
extern "C" [[gnu::visibility("default")]] const NcclEntry tutti_nccl_entry{open_nccl_communicator};

}  // namespace tutti::detail::cuda
