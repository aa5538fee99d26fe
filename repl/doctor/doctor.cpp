// `tutti doctor`: what the machine offers, and what stands in the way.
#include <sys/resource.h>
#include <unistd.h>

#include <iomanip>

#include "core/machine.hpp"
#include "core/message.hpp"
#include "device/cpu/kernels.hpp"
#include "device/cuda_plugin.hpp"
#include "hosts/network.hpp"
#include "repl/doctor/self_test.hpp"
#include "tutti/debug.hpp"

namespace tutti::detail {
namespace {

class Chart {
 public:
  explicit Chart(std::ostream& out) : out_(out) {}

  void fact(const std::string& subject, const std::string& text) {
    out_ << cat(std::left, std::setw(13), subject, text, '\n') << std::flush;
  }
  // The text says what to do about it.
  void problem(const std::string& subject, const std::string& text) {
    ++problems;
    fact(subject, "PROBLEM: " + text);
  }

  int problems = 0;

 private:
  std::ostream& out_;
};

void examine_cores(Chart& chart) {
  const CoreLimits limits = core_limits();
  const long online = sysconf(_SC_NPROCESSORS_ONLN);
  std::string text = cat(usable_cores(), " usable, of ", online, " online");
  if (limits.affinity < online)
    text += cat("; the affinity mask allows ", limits.affinity, " (see taskset and --cpuset-cpus)");
  if (limits.quota) {
    text += cat("; the control group's quota is ", std::setprecision(3), *limits.quota,
                " (see cpu.max and --cpus)");
  }
  chart.fact("cores", text);
}

void examine_memory(Chart& chart) {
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
      ? chart.problem("memory", text + "; end other programs, or raise the limit")
      : chart.fact("memory", text);
}

bool examine_plugin(Chart& chart, const Plugin& plugin, bool needed) {
  const std::string subject = cat(plugin.name, " plugin");
  try {
    plugin.symbol("tutti_plugin_version");
    chart.fact(subject, "loaded");
    return true;
  } catch (const Error& error) {
    needed ? chart.problem(subject, error.what())
           : chart.fact(subject, cat("not loaded: ", error.what()));
    return false;
  }
}

void examine_library(Chart& chart, const LibraryFile& file, bool needed) {
  if (!file.found())
    return needed ? chart.problem(file.name, file.problem) : chart.fact(file.name, file.problem);
  chart.fact(file.name, cat(file.path, " (", file.version, "; ", file.source, ')'));
  for (const std::string& rejected : file.rejected) chart.fact("", "passed over " + rejected);
}

// The survey has reported the lack of any that a GPU cannot start without.
void examine_libraries(Chart& chart, const NvidiaLibraries& libraries, std::size_t gpus) {
  for (const LibraryFile* file : {&libraries.driver, &libraries.nvrtc, &libraries.cublas})
    examine_library(chart, *file, false);
  examine_library(chart, libraries.cudnn, gpus > 0);
  examine_library(chart, libraries.nccl, gpus > 1);
}

// This starts CUDA in the process, so it comes after the last fork.
void examine_gpus(Chart& chart, const std::vector<GpuInfo>& gpus) {
  try {
    for (int index = 0; const GpuInfo& gpu : gpus) {
      chart.fact("GPU", cat(open_cuda_device(index++, {})->describe(), ", sm_", gpu.arch, ", ",
                            byte_size(gpu.memory_bytes), ", ", gpu.uuid));
    }
  } catch (const Error& error) {
    chart.problem("GPU", error.what());
  }
}

void run_self_test(Chart& chart, DeviceKind device, const char* name) {
  try {
    self_test(device);
    chart.fact("self-test", cat("passed, with 2 workers on the ", name));
  } catch (const Error& error) {
    chart.problem("self-test", cat("on the ", name, ": ", error.what()));
  }
}

}  // namespace
}  // namespace tutti::detail

bool tutti::doctor(std::ostream& out) {
  using namespace detail;
  Chart chart(out);
  chart.fact("tutti", TUTTI_VERSION);
  examine_cores(chart);
  examine_memory(chart);
  chart.fact("vectors", cpu::best_kernels().name);
  const auto [gpus, unusable, problem] = survey_gpus();
  if (unusable) {
    chart.problem("GPUs", problem);
  } else {
    chart.fact("GPUs", gpus.empty() ? "none: " + problem : cat(gpus.size(), " usable"));
  }
  if (examine_plugin(chart, cuda_plugin, unusable))
    examine_libraries(chart, find_nvidia_libraries(), gpus.size());
  examine_plugin(chart, mpi_plugin, false);  // Under a launcher, the self-test needs it.
  run_self_test(chart, DeviceKind::cpu, "CPU");
  if (!gpus.empty()) {
    run_self_test(chart, DeviceKind::cuda, gpus.size() > 1 ? "GPUs" : "GPU");
    examine_gpus(chart, gpus);
  }
  out << (chart.problems == 0 ? "no problems" : counted(chart.problems, "problem")) << " found\n";
  return chart.problems == 0;
}
