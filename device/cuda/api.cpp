#include "device/cuda/api.hpp"

#include "core/message.hpp"

namespace tutti::detail::cuda {
namespace {

constexpr int toolkit_major = CUDA_VERSION / 1000;

// `wheel` is NVIDIA's name for the library on PyPI.
LibrarySpec toolkit_spec(const char* name, const char* stem, const char* wheel,
                         std::string (*examine)(Library)) {
  return {name, cat("lib", stem, ".so.", toolkit_major),
          cat("install the CUDA ", toolkit_major, " Toolkit or pip's ", wheel,
              toolkit_major == 12 ? "-cu12" : "", ", or add its folder to LD_LIBRARY_PATH"),
          examine};
}

std::string examine_driver(Library candidate) {
  int version = 0;
  Driver{candidate}.cuDriverGetVersion(&version);
  return cat("for CUDA ", version / 1000, '.', version % 1000 / 10);
}

std::string examine_nvrtc(Library candidate) {
  int major = 0;
  int minor = 0;
  Nvrtc{candidate}.nvrtcVersion(&major, &minor);
  candidate.load_sublibrary(cat("libnvrtc-builtins.so.", major, '.', minor));
  return cat(major, '.', minor);
}

std::string examine_cublas(Library candidate) {
  const auto part = [api = Cublas{candidate}](libraryPropertyType which) {
    int value = 0;
    api.cublasGetProperty(which, &value);
    return value;
  };
  return cat(part(MAJOR_VERSION), '.', part(MINOR_VERSION), '.', part(PATCH_LEVEL));
}

// After a sticky error, every later CUDA call in the process fails. The codes are given as numbers
// because older toolkits lack some of their names.
bool is_sticky(CUresult result) {
  const int code = result;
  return code == 214 || code == 226 || code == 700 || code == 702 || code == 710 ||
         (code >= 714 && code <= 719) || code == 721 || code == 810 || code == 911;
}

}  // namespace

LibrarySpec driver_spec() {
  return {"driver", "libcuda.so.1",
          cat("install an NVIDIA driver for CUDA ", toolkit_major, " or later"), examine_driver,
          true};
}

LibrarySpec nvrtc_spec() {
  return toolkit_spec("NVRTC", "nvrtc", "nvidia-cuda-nvrtc", examine_nvrtc);
}

LibrarySpec cublas_spec() {
  return toolkit_spec("cuBLAS", "cublas", "nvidia-cublas", examine_cublas);
}

std::string error_name(CUresult result) {
  const char* name = nullptr;
  driver().cuGetErrorName(result, &name);
  return cat(name ? name : "CUDA error", " (", int{result}, ')');
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  const char* advice = "";
  if (is_sticky(result)) {
    advice = "; CUDA is now unusable in this process, so run the program again";
  } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    advice = "; the GPU is out of memory, so use more `slices`, or end other programs that use it";
  } else if (result == CUDA_ERROR_NOT_INITIALIZED) {
    advice = "; CUDA does not survive a fork, so call tutti::fork before anything else uses CUDA";
  }
  fail("cannot ", action, ": ", error_name(result), advice);
}

void check(nvrtcResult result, const char* action) {
  if (result != NVRTC_SUCCESS) fail("cannot ", action, ": ", nvrtc().nvrtcGetErrorString(result));
}

void check(cublasStatus_t result, const char* action) {
  if (result == CUBLAS_STATUS_SUCCESS) return;
  fail("cannot ", action, ": ", cublas().cublasGetStatusString(result),
       result == CUBLAS_STATUS_ALLOC_FAILED ? "; the GPU is out of memory, so use more `slices`"
                                            : "");
}

}  // namespace tutti::detail::cuda
