#include "device/cuda/context.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <iomanip>
#include <utility>

#include "core/message.hpp"
#include "core/process.hpp"

namespace tutti::detail::cuda {
namespace {

// The driver and NCCL open descriptors at any time. One that took the number of a closed standard
// stream would get what the program prints. So each such number is filled with a descriptor that
// refuses all reads and writes.
void hold_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/", O_PATH | O_CLOEXEC);
  }
}

int start_and_count() {
  hold_closed_streams();
  const CUresult started = driver().cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE) return 0;
  check(started, "start CUDA");
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "ask for the driver's version");
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail("the NVIDIA driver is for CUDA ", version / 1000, ", but tutti was built with CUDA ",
         CUDA_VERSION / 1000, "; update the driver, or build tutti with an older toolkit");
  }
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

CUdevice device_at(int index) {
  CUdevice device{};
  check(driver().cuDeviceGet(&device, index), "find a GPU");
  return device;
}

// Formats the UUID as nvidia-smi does. Each instance of a GPU that MIG has split has its own.
std::string uuid_of(CUdevice device) {
  CUuuid uuid{};
  check(driver().cuDeviceGetUuid_v2(&uuid, device), "ask for a GPU's UUID");
  std::string text = "GPU";
  for (int i = 0; const unsigned char byte : uuid.bytes) {
    if (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0)) text += '-';
    text += cat(std::hex, std::setfill('0'), std::setw(2), int{byte});
    ++i;
  }
  return text;
}

GpuInfo info_of(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "ask for a GPU's architecture");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device), "ask for a GPU's name");
  std::size_t memory = 0;
  check(driver().cuDeviceTotalMem(&memory, device), "ask for a GPU's memory");
  return {uuid_of(device), name.data(),
          10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          memory};
}

}  // namespace

std::vector<GpuInfo> list_gpus() {
  std::vector<GpuInfo> gpus(start_and_count());
  for (int index = 0; GpuInfo & gpu : gpus) gpu = info_of(device_at(index++));
  return gpus;
}

Context::Context(int index) : process_(process_id()) {
  if (const int count = start_and_count(); index < 0 || index >= count) {
    fail("there is no GPU ", index, ": CUDA sees ", counted(count, "GPU"),
         "; check CUDA_VISIBLE_DEVICES");
  }
  const CUdevice device = device_at(index);
  const GpuInfo gpu = info_of(device);
  target_ = target_for(gpu.arch);
  memory_bytes_ = gpu.memory_bytes;
  name_ = cat("cuda:", index, " (", gpu.name, ')');
  check(driver().cuDevicePrimaryCtxRetain(&context_, device), cat("open ", name_).c_str());
}

Context::~Context() {
  if (is_ours()) close();
}

void Context::push() const { check(driver().cuCtxPushCurrent(context_), "use the GPU"); }

void Context::pop() const noexcept {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

void Context::while_current(const std::function<void()>& action) const noexcept {
  if (driver().cuCtxPushCurrent(context_) != CUDA_SUCCESS) return;
  action();
  pop();
}

bool Context::is_ours() const { return process_ == process_id(); }

void Context::retire(std::function<void()> release) {
  if (!is_ours()) return;
  std::unique_lock lock(mutex_);
  retired_.push_back(std::move(release));
  if (!closed_) return;
  lock.unlock();
  close();
}

void Context::collect() noexcept {
  std::unique_lock lock(mutex_);
  const auto releases = std::exchange(retired_, {});
  lock.unlock();
  for (const auto& release : releases) release();
}

void Context::close() noexcept {
  std::unique_lock lock(mutex_);
  closed_ = true;
  lock.unlock();
  while_current([this] { collect(); });
}

}  // namespace tutti::detail::cuda
