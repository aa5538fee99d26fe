// `tutti doctor` reports the machine's cores, memory, GPUs and libraries, runs a self-test on each
// kind of device, and says what to do about each problem.
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <iomanip>

#include "core/machine.hpp"
#include "core/message.hpp"
#include "device/cpu/kernels.hpp"
#include "device/cuda_plugin.hpp"
#include "hosts/network.hpp"
#include "master/cluster/cores.hpp"
#include "tutti/debug.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {
namespace {

class DoctorReport {
 public:
  explicit DoctorReport(std::ostream& out) : out_(out) {}

  void fact(const std::string& subject, const std::string& text) {
    out_ << cat(std::left, std::setw(13), subject, text, '\n') << std::flush;
  }
  // `text` should say what to do about the problem.
  void problem(const std::string& subject, const std::string& text) {
    ++problems;
    fact(subject, "PROBLEM: " + text);
  }

  int problems = 0;

 private:
  std::ostream& out_;
};

void examine_cores(DoctorReport& report) {
  const CoreLimits limits = core_limits();
  const long online = sysconf(_SC_NPROCESSORS_ONLN);
  std::string text = cat(usable_cores(), " usable, of ", online, " online, on ",
                         counted(physical_cores(allowed_cores()).size(), "physical core"));
  if (limits.affinity < online)
    text += cat("; the affinity mask allows ", limits.affinity, " (see taskset and --cpuset-cpus)");
  if (limits.quota) {
    text += cat("; the control group's quota is ", std::setprecision(3), *limits.quota,
                " (see cpu.max and --cpus)");
  }
  report.fact("cores", text);
}

void examine_memory(DoctorReport& report) {
  constexpr std::size_t too_little = std::size_t{256} << 20;
  const double total = 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::size_t available = available_memory();
  std::string text = cat(byte_size(available), " available, of ", byte_size(total));
  if (const auto limit = memory_limit(); limit && *limit < total)
    text += cat("; the control group allows ", byte_size(*limit));
  for (const auto& [resource, flag] : {std::pair(RLIMIT_AS, "-v"), {RLIMIT_FSIZE, "-f"}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      text += cat("; `ulimit ", flag, "` bounds shared memory by ", byte_size(limit.rlim_cur));
  }
  available < too_little
      ? report.problem("memory", text + "; end other programs, or raise the limit")
      : report.fact("memory", text);
}

bool examine_plugin(DoctorReport& report, const Plugin& plugin, bool needed) {
  const std::string subject = cat(plugin.name, " plugin");
  try {
    plugin.symbol("tutti_plugin_version");
    report.fact(subject, "loaded");
    return true;
  } catch (const Error& error) {
    needed ? report.problem(subject, error.what())
           : report.fact(subject, cat("not loaded: ", error.what()));
    return false;
  }
}

void examine_library(DoctorReport& report, const LibraryFile& file, bool needed) {
  if (!file.found())
    return needed ? report.problem(file.name, file.problem) : report.fact(file.name, file.problem);
  report.fact(file.name, cat(file.path, " (", file.version, "; ", file.source, ')'));
  for (const std::string& rejected : file.rejected) report.fact("", "passed over " + rejected);
}

// A missing driver, NVRTC or cuBLAS is not counted here, since the survey of GPUs has reported it.
void examine_libraries(DoctorReport& report, const NvidiaLibraries& libraries, std::size_t gpus) {
  for (const LibraryFile* file : {&libraries.driver, &libraries.nvrtc, &libraries.cublas})
    examine_library(report, *file, false);
  examine_library(report, libraries.cudnn, gpus > 0);
  examine_library(report, libraries.nccl, gpus > 1);
}

// This starts CUDA in the process, so it comes after the last fork.
void examine_gpus(DoctorReport& report, const std::vector<GpuInfo>& gpus) {
  try {
    for (int index = 0; const GpuInfo& gpu : gpus) {
      report.fact("GPU", cat(open_cuda_device(index++, {})->describe(), ", sm_", gpu.arch, ", ",
                             byte_size(gpu.memory_bytes), ", ", gpu.uuid));
    }
  } catch (const Error& error) {
    report.problem("GPU", error.what());
  }
}

// Takes one small step of training on two workers, and checks it against plain loops. Throws Error
// if a part of it fails, or gives a wrong answer.
void self_test(DeviceKind device) {
  constexpr int samples = 7;  // An odd number gives the workers unequal shares.
  constexpr int features = 5;
  std::vector<float> data(samples * features);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = std::sin(static_cast<float>(i));

  // The step subtracts from weights of 1 the gradient of mean((x w)²), which is mean(2 (x w) x).
  std::vector<double> expected(features, 1);
  for (int row = 0; row < samples; ++row) {
    double product = 0;
    for (int j = 0; j < features; ++j) product += data[row * features + j];
    for (int j = 0; j < features; ++j)
      expected[j] -= 2 * product * data[row * features + j] / samples;
  }

  Team team = tutti::fork({.workers = 2, .device = device, .timeout = std::chrono::minutes(2)});
  const Expr x = input<float>("x", {rows, features});
  const Shared w = shared("w", ones<float>({features}));
  team.function({.inputs = {x}, .updates = {{w, w - grad(mean(square(matmul(x, w))), w)}}})(
      {array<float>({samples, features}, data)});
  team.all_reduce(w, Reduce::sum);
  for (int rank = 0; rank < team.size(); ++rank) {
    for (int j = 0; const float got : team.get(w, rank).values<float>()) {
      const double wanted = team.size() * expected[j++];
      if (std::abs(got - wanted) <= 1e-4 * team.size()) continue;
      fail("rank ", rank, " computed ", got, " in place of ", wanted,
           "; try another machine or build, and report this as a bug in tutti");
    }
  }
}

void run_self_test(DoctorReport& report, DeviceKind device, const char* name) {
  try {
    self_test(device);
    report.fact("self-test", cat("passed, with 2 workers on the ", name));
  } catch (const Error& error) {
    report.problem("self-test", cat("on the ", name, ": ", error.what()));
  }
}

}  // namespace
}  // namespace tutti::detail

bool tutti::doctor(std::ostream& out) {
  using namespace detail;
  DoctorReport report(out);
  report.fact("tutti", TUTTI_VERSION);
  examine_cores(report);
  examine_memory(report);
  report.fact("vectors", cpu::best_kernels().name);
  const auto [gpus, unusable, problem] = probe_gpus();
  if (unusable) {
    report.problem("GPUs", problem);
  } else {
    report.fact("GPUs", gpus.empty() ? "none: " + problem : cat(gpus.size(), " usable"));
  }
  if (examine_plugin(report, cuda_plugin, unusable))
    examine_libraries(report, find_nvidia_libraries(), gpus.size());
  examine_plugin(report, mpi_plugin, false);  // Under a launcher, the self-test needs it.
  run_self_test(report, DeviceKind::cpu, "CPU");
  if (!gpus.empty()) {
    run_self_test(report, DeviceKind::cuda, gpus.size() > 1 ? "GPUs" : "GPU");
    examine_gpus(report, gpus);
  }
  out << (report.problems == 0 ? "no problems" : counted(report.problems, "problem")) << " found\n";
  return report.problems == 0;
}
