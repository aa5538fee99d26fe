#include "device/gpus.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "core/archive.hpp"
#include "core/descriptor.hpp"
#include "core/helper.hpp"
#include "core/message.hpp"
#include "device/cuda_plugin.hpp"

namespace tutti::detail {
namespace {

namespace fs = std::filesystem;

// Without the persistence daemon, a driver takes a few seconds to wake each GPU.
constexpr std::chrono::seconds probe_limit(60);

const CudaDevices& cuda_devices() {
  static const void* const entry = cuda_plugin.symbol("tutti_cuda_devices");
  return *static_cast<const CudaDevices*>(entry);
}

bool has_nvidia_hardware() {
  const auto starts = [](const fs::path& file, std::string_view prefix) {
    std::string word;
    std::ifstream(file) >> word;
    return word.starts_with(prefix);
  };
  std::error_code error;
  if (fs::exists("/dev/nvidiactl", error)) return true;
  for (const auto& card : fs::directory_iterator("/sys/bus/pci/devices", error)) {
    const fs::path& path = card.path();
    if (starts(path / "vendor", "0x10de") && starts(path / "class", "0x03")) return true;
  }
  return false;
}

struct Answer {
  std::vector<GpuInfo> gpus;
  std::string problem;
  static auto fields(auto& s) { return std::tie(s.gpus, s.problem); }
};

bool becomes_readable(int socket) {
  using namespace std::chrono;
  const auto deadline = steady_clock::now() + probe_limit;
  while (true) {
    const auto left = duration_cast<milliseconds>(deadline - steady_clock::now()).count();
    pollfd event{socket, POLLIN, 0};
    const int ready = left > 0 ? poll(&event, 1, static_cast<int>(left)) : 0;
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

std::vector<GpuInfo> list_in_child() {
  cuda_devices();  // A fork of a program with threads could not load the plugin.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot count the GPUs: ", system_message(errno));
  const Descriptor in(ends[0]);
  Descriptor out(ends[1]);
  const pid_t child = uses_helpers() ? start_helper({count_gpus_job}, {out.get()}) : fork();
  if (child < 0) fail("cannot count the GPUs: ", system_message(errno));
  if (child == 0) send_gpus_and_exit(out.get());
  out = Descriptor();

  if (!becomes_readable(in.get())) {
    kill(child, SIGKILL);  // No waitpid: a process stuck inside the driver may never end.
    fail("the NVIDIA driver gave no answer in ", probe_limit.count(), " s; check nvidia-smi");
  }
  std::string bytes(std::size_t{64} << 10, '\0');
  const bool answered = read(in.get(), bytes.data(), bytes.size()) > 0;
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (!answered) fail("the NVIDIA driver crashed while counting the GPUs; check nvidia-smi");
  const auto answer = Reader(bytes).get<Answer>();
  if (!answer.problem.empty()) fail(answer.problem);
  return answer.gpus;
}

}  // namespace

// The socket is SOCK_SEQPACKET, so one read gets the whole answer.
void send_gpus_and_exit(int socket) {
  Answer answer;
  try {
    answer.gpus = cuda_devices().list_gpus();
  } catch (const std::exception& error) {
    answer.problem = error.what();
  }
  Writer writer;
  writer(answer);
  _exit(write(socket, writer.bytes().data(), writer.bytes().size()) < 0 ? 1 : 0);
}

GpuProbe probe_gpus() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string hidden =
      cat("CUDA_VISIBLE_DEVICES=", visible ? visible : "", " leaves no GPU; change or unset it");
  if (visible && (*visible == '\0' || *visible == '-')) return {{}, false, hidden};

  // Loading the driver's library does not start CUDA.
  if (!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL)) {
    const std::string reason = dlerror();
    return {{},
            has_nvidia_hardware(),
            cat("there is no NVIDIA driver (", reason,
                "); install one, or start the container with its GPUs")};
  }
  std::vector<GpuInfo> gpus;
  try {
    gpus = list_in_child();
    for (const GpuInfo& gpu : gpus) cuda_devices().check_usable(gpu);
  } catch (const Error& error) {
    return {{}, !gpus.empty() || has_nvidia_hardware(), error.what()};
  }
  if (!gpus.empty()) return {gpus, false, ""};
  if (visible) return {{}, false, hidden};
  return {{}, has_nvidia_hardware(), "the NVIDIA driver finds no GPU; check nvidia-smi"};
}

NvidiaLibraries find_nvidia_libraries() { return cuda_devices().find_libraries(); }

void use_nvidia_libraries(const NvidiaLibraries& libraries) {
  cuda_devices().use_libraries(libraries);
}

std::unique_ptr<Device> open_cuda_device(int index, GpuOptions options) {
  return cuda_devices().open_device(index, options);
}

}  // namespace tutti::detail
