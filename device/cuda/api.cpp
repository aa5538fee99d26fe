#include "device/cuda/api.hpp"

#include <dlfcn.h>

#include "core/message.hpp"

namespace tutti::detail::cuda {
namespace {

constexpr int toolkit_major = CUDA_VERSION / 1000;

Library toolkit_library(const char* name) {
  return {cat("lib", name, ".so.", toolkit_major),
          cat("install the CUDA ", toolkit_major,
              " libraries, or add their folder to LD_LIBRARY_PATH")};
}

// After one of these, every later call in the process fails.
bool is_sticky(CUresult result) {
  const int code = result;
  return code == 214 || code == 226 || code == 700 || code == 702 || code == 710 ||
         (code >= 714 && code <= 719) || code == 721 || code == 810 || code == 911;
}

}  // namespace

void* try_to_load(const std::string& soname) {
  const std::string in_toolkit = TUTTI_CUDA_LIBRARY_DIR "/" + soname;
  for (const std::string& name : {soname, in_toolkit}) {
    if (void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) return handle;
  }
  return nullptr;
}

Library::Library(const std::string& soname, std::string advice)
    : handle_(try_to_load(soname)), advice_(std::move(advice)) {
  if (!handle_) fail("cannot load ", soname, " (", dlerror(), "); ", advice_);
}

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (!address) fail("an NVIDIA library is too old (", dlerror(), "); ", advice_);
  return address;
}

const Driver& driver() {
  static const Driver table{
      {"libcuda.so.1", cat("install an NVIDIA driver for CUDA ", toolkit_major, " or later")}};
  return table;
}

const Nvrtc& nvrtc() {
  static const Nvrtc table{toolkit_library("nvrtc")};
  // NVRTC opens this by its name alone, which finds it once it is loaded.
  [[maybe_unused]] static void* const builtins = [] {
    int major = 0;
    int minor = 0;
    table.nvrtcVersion(&major, &minor);
    return try_to_load(cat("libnvrtc-builtins.so.", major, '.', minor));
  }();
  return table;
}

const Cublas& cublas() {
  static const Cublas table{toolkit_library("cublas")};
  return table;
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  driver().cuGetErrorName(result, &name);
  const char* advice = "";
  if (is_sticky(result)) {
    advice = "; CUDA is now unusable in this process, so run the program again";
  } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    advice = "; the GPU is out of memory, so use more `slices`, or end other programs that use it";
  } else if (result == CUDA_ERROR_NOT_INITIALIZED) {
    advice = "; CUDA does not survive a fork, so call tutti::fork before anything else uses CUDA";
  }
  fail("cannot ", action, ": ", name ? name : "CUDA error", " (", int{result}, ')', advice);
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
