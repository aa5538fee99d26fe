// Starting the driver, its GPUs, and their contexts.
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <sstream>

#include "test/cuda/stand_in/machine.hpp"

namespace stand_in {
namespace {

constexpr int most_gpus = 8;

// Plain data, since calls may come from the destructors of static objects.
pid_t started_in = 0;
int visible_count = 0;
std::array<int, most_gpus> visible;
std::array<CUctx_st, most_gpus> contexts;
thread_local std::array<CUcontext, 16> stack;
thread_local int depth = 0;

void find_gpus() {
  const char* count = std::getenv("TUTTI_STAND_IN_GPUS");
  const int gpus = std::min(count ? std::atoi(count) : 4, most_gpus);
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(chosen ? chosen : "");
  for (visible_count = 0; visible_count < gpus; ++visible_count, list.ignore()) {
    int index = visible_count;
    if (chosen && (!(list >> index) || index < 0 || index >= gpus)) break;
    visible[visible_count] = index;
    contexts[visible_count].gpu = visible_count;
  }
}

CUctx_st& context_of(CUdevice device) {
  require(device >= 0 && device < visible_count, "no such GPU", CUDA_ERROR_INVALID_DEVICE);
  return contexts[device];
}

}  // namespace

void report(const Breach& breach) {
  if (!breach.what.empty()) std::fprintf(stderr, "stand-in: %s\n", breach.what.c_str());
}

std::recursive_mutex& mutex() {
  static auto* const lock = new std::recursive_mutex;
  return *lock;
}

CUresult call(const std::function<void()>& body) try {
  require(started_in != 0, "CUDA is used before cuInit", CUDA_ERROR_NOT_INITIALIZED);
  require(started_in == getpid(), "CUDA is used after a fork", CUDA_ERROR_NOT_INITIALIZED);
  const std::lock_guard lock(mutex());
  body();
  return CUDA_SUCCESS;
} catch (const Breach& breach) {
  report(breach);
  return breach.code;
}

CUresult call_in_context(const std::function<void()>& body) {
  return call([&] {
    require(current()->sticky == CUDA_SUCCESS, "", current()->sticky);
    body();
  });
}

CUcontext current() {
  require(depth > 0 && stack[depth - 1]->retained > 0, "no context is current",
          CUDA_ERROR_INVALID_CONTEXT);
  return stack[depth - 1];
}

int physical_gpu(CUcontext context) { return visible[context->gpu]; }

int arch_of(CUcontext context) {
  const char* chosen = std::getenv("TUTTI_STAND_IN_ARCH");
  return chosen ? std::atoi(chosen) : physical_gpu(context) % 2 == 0 ? 80 : 90;
}

bool refuses(std::string_view what) {
  const char* list = std::getenv("TUTTI_STAND_IN_REFUSES");
  return list && std::string_view(list).find(what) != std::string_view::npos;
}

bool only_counts() { return std::getenv("TUTTI_STAND_IN_ONLY_COUNTS") != nullptr; }

long* stand_in_count(const char* what) {
  static auto& counts = *new std::map<std::string, long>;
  return &counts[what];
}

}  // namespace stand_in

using namespace stand_in;

CUresult cuInit(unsigned flags) {
  if (started_in == 0) {
    started_in = getpid();
    find_gpus();
  }
  if (started_in != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  if (visible_count == 0) return CUDA_ERROR_NO_DEVICE;
  return call([&] { require(flags == 0, "cuInit takes no flags"); });
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult /*error*/, const char** name) {
  *name = "an error of the stand-in driver";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] { *count = visible_count; });
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  return call([&] { *device = context_of(index).gpu; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(
      [&] { std::snprintf(name, length, "stand-in %d", physical_gpu(&context_of(device))); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] {
    const bool major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    require(major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            "this attribute is not played");
    const int arch = arch_of(&context_of(device));
    *value = major ? arch / 10 : arch % 10;
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return call([&] {
    *uuid = {};
    uuid->bytes[15] = static_cast<char>(0xA0 + physical_gpu(&context_of(device)));
  });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  return call([&] {
    context_of(device);
    *bytes = gpu_bytes();
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] {
    *context = &context_of(device);
    ++(*context)->retained;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call([&] {
    CUctx_st& context = context_of(device);
    require(context.retained > 0, "a context is released too often", CUDA_ERROR_INVALID_CONTEXT);
    require(--context.retained > 0, "the primary context is reset, under any others who use it");
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call([&] {
    require(context && context->retained > 0, "a dead context", CUDA_ERROR_INVALID_CONTEXT);
    require(depth < std::ssize(stack), "contexts are pushed and never popped");
    stack[depth++] = context;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call([&] {
    *context = current();
    --depth;
  });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call_in_context([&] {
    *least = 0;
    *greatest = -5;
  });
}
