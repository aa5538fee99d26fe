// The function tables through which the plugin calls NVIDIA's libraries, as in driver().cuInit(0).
// Nothing is linked: each library is loaded at its first use, and each entry has the type that the
// real header gives it.
//
// NVIDIA's headers rename functions by macro (cuMemAlloc is cuMemAlloc_v2). Such a macro renames
// the member, its uses and the symbol that is looked up, all alike.
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include "device/cuda/library.hpp"

namespace tutti::detail::cuda {

#define TUTTI_QUOTE(name) #name
// TUTTI_ENTRY declares a member that points to the function of the same name in `library`.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define TUTTI_ENTRY(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(TUTTI_QUOTE(name)))
// NOLINTEND(bugprone-macro-parentheses)

struct Driver {
  Library library;
  TUTTI_ENTRY(cuInit);
  TUTTI_ENTRY(cuDriverGetVersion);
  TUTTI_ENTRY(cuGetErrorName);
  TUTTI_ENTRY(cuDeviceGetCount);
  TUTTI_ENTRY(cuDeviceGet);
  TUTTI_ENTRY(cuDeviceGetName);
  TUTTI_ENTRY(cuDeviceGetAttribute);
  TUTTI_ENTRY(cuDeviceGetUuid_v2);
  TUTTI_ENTRY(cuDeviceTotalMem);
  TUTTI_ENTRY(cuDevicePrimaryCtxRetain);
  TUTTI_ENTRY(cuCtxPushCurrent);
  TUTTI_ENTRY(cuCtxPopCurrent);
  TUTTI_ENTRY(cuCtxGetStreamPriorityRange);
  TUTTI_ENTRY(cuMemAlloc);
  TUTTI_ENTRY(cuMemFree);
  TUTTI_ENTRY(cuMemGetInfo);
  TUTTI_ENTRY(cuMemAllocHost);
  TUTTI_ENTRY(cuMemFreeHost);
  TUTTI_ENTRY(cuMemHostRegister);
  TUTTI_ENTRY(cuMemHostUnregister);
  TUTTI_ENTRY(cuMemcpyHtoDAsync);
  TUTTI_ENTRY(cuMemcpyDtoDAsync);
  TUTTI_ENTRY(cuMemcpyDtoHAsync);
  TUTTI_ENTRY(cuMemsetD8Async);
  TUTTI_ENTRY(cuStreamCreateWithPriority);
  TUTTI_ENTRY(cuStreamDestroy);
  TUTTI_ENTRY(cuStreamQuery);
  TUTTI_ENTRY(cuStreamWaitEvent);
  TUTTI_ENTRY(cuStreamBeginCapture);
  TUTTI_ENTRY(cuStreamEndCapture);
  TUTTI_ENTRY(cuEventCreate);
  TUTTI_ENTRY(cuEventDestroy);
  TUTTI_ENTRY(cuEventRecord);
  TUTTI_ENTRY(cuModuleLoadData);
  TUTTI_ENTRY(cuModuleGetFunction);
  TUTTI_ENTRY(cuModuleUnload);
  TUTTI_ENTRY(cuLaunchKernel);
  TUTTI_ENTRY(cuGraphInstantiate);
  TUTTI_ENTRY(cuGraphExecUpdate);
  TUTTI_ENTRY(cuGraphLaunch);
  TUTTI_ENTRY(cuGraphDestroy);
  TUTTI_ENTRY(cuGraphExecDestroy);
};

struct Nvrtc {
  Library library;
  TUTTI_ENTRY(nvrtcVersion);
  TUTTI_ENTRY(nvrtcGetErrorString);
  TUTTI_ENTRY(nvrtcGetNumSupportedArchs);
  TUTTI_ENTRY(nvrtcGetSupportedArchs);
  TUTTI_ENTRY(nvrtcCreateProgram);
  TUTTI_ENTRY(nvrtcDestroyProgram);
  TUTTI_ENTRY(nvrtcCompileProgram);
  TUTTI_ENTRY(nvrtcGetProgramLogSize);
  TUTTI_ENTRY(nvrtcGetProgramLog);
  TUTTI_ENTRY(nvrtcGetCUBINSize);
  TUTTI_ENTRY(nvrtcGetCUBIN);
  TUTTI_ENTRY(nvrtcGetPTXSize);
  TUTTI_ENTRY(nvrtcGetPTX);
};

struct Cublas {
  Library library;
  TUTTI_ENTRY(cublasGetProperty);
  TUTTI_ENTRY(cublasGetStatusString);
  TUTTI_ENTRY(cublasCreate);
  TUTTI_ENTRY(cublasDestroy);
  TUTTI_ENTRY(cublasSetStream);
  TUTTI_ENTRY(cublasSetWorkspace);
  TUTTI_ENTRY(cublasSetMathMode);
  TUTTI_ENTRY(cublasGemmStridedBatchedEx_64);
  // These are in libcublasLt, on which libcublas depends.
  TUTTI_ENTRY(cublasLtMatmulDescCreate);
  TUTTI_ENTRY(cublasLtMatmulDescDestroy);
  TUTTI_ENTRY(cublasLtMatmulDescSetAttribute);
  TUTTI_ENTRY(cublasLtMatrixLayoutCreate);
  TUTTI_ENTRY(cublasLtMatrixLayoutDestroy);
  TUTTI_ENTRY(cublasLtMatmulPreferenceCreate);
  TUTTI_ENTRY(cublasLtMatmulPreferenceDestroy);
  TUTTI_ENTRY(cublasLtMatmulPreferenceSetAttribute);
  TUTTI_ENTRY(cublasLtMatmulAlgoGetHeuristic);
  TUTTI_ENTRY(cublasLtMatmul);
};

LibrarySpec driver_spec();
LibrarySpec nvrtc_spec();
LibrarySpec cublas_spec();

// These throw Error if the library is missing.
inline const Driver& driver() { return table_of<Driver, driver_spec>(); }
inline const Nvrtc& nvrtc() { return table_of<Nvrtc, nvrtc_spec>(); }
inline const Cublas& cublas() { return table_of<Cublas, cublas_spec>(); }

std::string error_name(CUresult result);  // "CUDA_ERROR_OUT_OF_MEMORY (2)"

// These throw an Error that says "cannot <action>", unless the result is a success.
void check(CUresult result, const char* action);
void check(nvrtcResult result, const char* action);
void check(cublasStatus_t result, const char* action);

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace tutti::detail::cuda
