// The one table through which the plugin calls NVIDIA's libraries. Nothing is linked: each part is
// loaded at its first use, and each entry has the type that the real header gives it.
//
// The headers rename functions by macro (cuMemAlloc is cuMemAlloc_v2). That renames the member, its
// uses and the symbol that is looked up, all alike.
#pragma once

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include <string>

namespace tutti::detail::cuda {

// A shared library that stays loaded. Throws Error, ending in `advice`, if it or a symbol is
// missing.
class Library {
 public:
  Library(const std::string& soname, std::string advice);
  void* find(const char* symbol) const;

 private:
  void* handle_;
  std::string advice_;
};

// Loads by the name alone, or else from the toolkit that the plugin was built with. Null if
// neither.
void* try_to_load(const std::string& soname);

#define TUTTI_QUOTE(name) #name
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
  TUTTI_ENTRY(cuDevicePrimaryCtxRetain);
  TUTTI_ENTRY(cuDevicePrimaryCtxRelease);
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
};

struct Cublas {
  Library library;
  TUTTI_ENTRY(cublasGetStatusString);
  TUTTI_ENTRY(cublasCreate);
  TUTTI_ENTRY(cublasDestroy);
  TUTTI_ENTRY(cublasSetStream);
  TUTTI_ENTRY(cublasSetWorkspace);
  TUTTI_ENTRY(cublasSetMathMode);
  TUTTI_ENTRY(cublasSgemmStridedBatched_64);
  TUTTI_ENTRY(cublasDgemmStridedBatched_64);
};

const Driver& driver();
const Nvrtc& nvrtc();
const Cublas& cublas();

// These throw Error, which says "cannot <action>".
void check(CUresult result, const char* action);
void check(nvrtcResult result, const char* action);
void check(cublasStatus_t result, const char* action);

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace tutti::detail::cuda
