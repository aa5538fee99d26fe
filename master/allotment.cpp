#include "master/allotment.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>

#include "core/machine.hpp"
#include "core/message.hpp"
#include "core/process.hpp"
#include "core/shape.hpp"
#include "hosts/launcher.hpp"
#include "master/gpu_assignment.hpp"

namespace tutti::detail {
namespace {

constexpr int most_workers = 1024;

// Asked once for each process: after that it may have started CUDA, and no child of it could tell.
const GpuSurvey& gpus() {
  static auto* const survey = new std::pair<int, GpuSurvey>;
  const std::scoped_lock lock(tables_mutex());
  if (survey->first != process_id()) *survey = {process_id(), survey_gpus()};
  return survey->second;
}

void choose_device(Offer& offer) {
  if (offer.device != DeviceKind::automatic && offer.device != DeviceKind::cuda) return;
  const GpuSurvey& survey = gpus();
  if (survey.gpus.empty()) {
    if (offer.device == DeviceKind::cuda) fail("cannot use CUDA: ", survey.problem);
    if (survey.hardware_present) report_fallback(Fallback::cpu, survey.problem);
    offer.device = DeviceKind::cpu;
    return;
  }
  offer.device = DeviceKind::cuda;
  for (const GpuInfo& gpu : survey.gpus) offer.gpus.push_back(gpu.uuid);
  offer.libraries = find_nvidia_libraries();
}

// Containers on one kernel have one boot id, but other host names and perhaps other devices.
std::string machine_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return cat(name.data(), ' ', boot);
}

// With its hardware threads, and on a machine that has more.
bool is_one_core(const std::vector<int>& cores) {
  if (cores.empty() || std::ssize(cores) >= sysconf(_SC_NPROCESSORS_ONLN)) return false;
  const auto siblings = [](int core) {
    std::string list = cat(core);
    std::ifstream(cat("/sys/devices/system/cpu/cpu", core, "/topology/thread_siblings_list")) >>
        list;
    return list;
  };
  return std::ranges::all_of(cores, [&](int core) { return siblings(core) == siblings(cores[0]); });
}

void describe_machine(Offer& offer) {
  offer.machine = machine_name();
  offer.allowed_cores = allowed_cores();
  if (offer.workers == 1 || !is_one_core(offer.allowed_cores)) return;
  std::cerr << cat("tutti: warning: the launcher has pinned this process to one core, and its ",
                   "workers with it; give mpirun --bind-to none, or srun --cpus-per-task\n");
}

bool share_cores(const Offer& a, const Offer& b) {
  return a.machine == b.machine && a.allowed_cores == b.allowed_cores;
}

int cpu_workers_of(std::span<const Offer> offers, int host) {
  const Offer& own = offers[host];
  if (own.workers > 0) return own.workers;
  const auto shares = [&](const Offer& other) { return share_cores(own, other); };
  const Share share = share_of(own.cores, std::ranges::count_if(offers, shares),
                               std::ranges::count_if(offers.first(host), shares));
  return std::clamp(static_cast<int>(share.count), 1, most_workers);
}

// For a team whose ranks all have a GPU to themselves.
bool all_have_nccl(std::span<const Offer> offers, int team_size) {
  const LibraryFile& first = offers[0].libraries.nccl;
  for (std::size_t host = 0; host < offers.size(); ++host) {
    const LibraryFile& nccl = offers[host].libraries.nccl;
    if (!nccl.found()) {
      const std::string where = offers.size() > 1 ? cat("on host ", host, ", ") : "";
      if (team_size > 1) report_fallback(Fallback::staged_collectives, where + nccl.problem);
      return false;
    }
    if (nccl.version == first.version) continue;
    fail("the hosts need the same NCCL, but host 0 has ", first.version, " (", first.path,
         ") and host ", host, " has ", nccl.version, " (", nccl.path,
         "); install one version on all, or put its folder first in LD_LIBRARY_PATH");
  }
  return true;
}

}  // namespace

Offer make_offer(const ForkOptions& options) {
  if (options.workers < 0 || options.workers > most_workers) {
    fail("a team has from 1 to ", most_workers, " workers (or 0 for one on each device), not ",
         options.workers);
  }
  if (options.timeout && options.timeout->count() <= 0)
    fail("the timeout must be positive; leave it out for none");
  prepare_fallback_reports();
  Offer offer;
  offer.device = options.device;
  offer.workers = options.workers;
  offer.cores = usable_cores();
  choose_device(offer);
  if (find_launcher()) describe_machine(offer);
  return offer;
}

Allotment allot(std::span<const Offer> offers, int host) {
  const Offer& own = offers[host];
  const bool on_gpus = own.device == DeviceKind::cuda;
  const GpuAssignment assignment = on_gpus ? assign_gpus(offers) : GpuAssignment();
  Allotment allotment{{0}, own.device, own.cores};
  for (int each = 0; each < std::ssize(offers); ++each) {
    const int workers =
        on_gpus ? static_cast<int>(assignment.gpus[each].size()) : cpu_workers_of(offers, each);
    allotment.starts.push_back(allotment.starts.back() + workers);
    if (share_cores(own, offers[each])) allotment.crowd += workers;
  }
  if (!on_gpus) return allotment;
  allotment.gpus = assignment.gpus[host];
  allotment.use_nccl = !assignment.any_shared && all_have_nccl(offers, allotment.starts.back());
  allotment.libraries = own.libraries;
  return allotment;
}

}  // namespace tutti::detail
