#include "master/cluster/device_assignment.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>
#include <map>
#include <numeric>

#include "core/environment.hpp"
#include "core/machine.hpp"
#include "core/message.hpp"
#include "core/process.hpp"
#include "core/shape.hpp"
#include "hosts/launcher.hpp"
#include "master/cluster/cores.hpp"

namespace tutti::detail {
namespace {

constexpr int most_workers = 1024;

// Each process surveys its GPUs only once. The survey runs in a child process, which cannot use
// CUDA once its parent has started it.
const GpuProbe& gpus() {
  static auto* const survey = new std::pair<int, GpuProbe>;
  const std::scoped_lock lock(tables_mutex());
  if (survey->first != process_id()) *survey = {process_id(), probe_gpus()};
  return survey->second;
}

void choose_device(HostResources& own) {
  if (own.device != DeviceKind::automatic && own.device != DeviceKind::cuda) return;
  const GpuProbe& survey = gpus();
  if (survey.gpus.empty()) {
    if (own.device == DeviceKind::cuda) fail("cannot use CUDA: ", survey.problem);
    if (survey.hardware_present) report_fallback(Fallback::cpu, survey.problem);
    own.device = DeviceKind::cpu;
    return;
  }
  own.device = DeviceKind::cuda;
  for (const GpuInfo& gpu : survey.gpus) own.gpus.push_back(gpu.uuid);
  own.libraries = find_nvidia_libraries();
}

// Containers on one kernel have one boot id, but other host names and perhaps other devices.
std::string machine_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return cat(name.data(), ' ', boot);
}

PlanPolicy read_plan_policy() {
  const std::string_view value = environment_value("TUTTI_PLAN");
  if (value.empty() || value == "auto") return PlanPolicy::automatic;
  if (value == "replicated") return PlanPolicy::replicated;
  if (value != "shared") fail("TUTTI_PLAN must be auto, replicated or shared, not '", value, "'");
  return PlanPolicy::shared;
}

void describe_machine(HostResources& own) {
  own.machine = machine_name();
  if (own.workers == 1 || own.physical_cores.size() != 1 ||
      std::ssize(own.allowed_cores) >= sysconf(_SC_NPROCESSORS_ONLN))
    return;
  std::cerr << cat("tutti: warning: the launcher has pinned this process to one core, and its ",
                   "workers with it; give mpirun --bind-to none, or srun --cpus-per-task\n");
}

bool share_cores(const HostResources& a, const HostResources& b) {
  return a.machine == b.machine && a.allowed_cores == b.allowed_cores;
}

// Processes that may run on the same cores divide them, unless they name a number of workers.
int cpu_workers_of(std::span<const HostResources> hosts, int host) {
  const HostResources& own = hosts[host];
  if (own.workers > 0) return own.workers;
  const auto shares = [&](const HostResources& other) { return share_cores(own, other); };
  const Share share = share_of(std::min<std::int64_t>(own.cores, std::ssize(own.physical_cores)),
                               std::ranges::count_if(hosts, shares),
                               std::ranges::count_if(hosts.first(host), shares));
  return std::clamp(static_cast<int>(share.count), 1, most_workers);
}

// How many GPUs fall to each host, if each goes to the one with the fewest among those that see it.
// GPUs that few hosts see go first, since they leave the least choice.
std::vector<int> fair_shares(std::span<const HostResources> resources) {
  std::map<std::string, std::vector<int>> hosts_by_gpu;
  for (int host = 0; host < std::ssize(resources); ++host) {
    for (const std::string& uuid : resources[host].gpus) hosts_by_gpu[uuid].push_back(host);
  }
  std::multimap<std::size_t, std::vector<int>> by_choice;
  for (const auto& [uuid, hosts] : hosts_by_gpu) by_choice.emplace(hosts.size(), hosts);
  std::vector<int> shares(resources.size());
  for (const auto& [choice, hosts] : by_choice)
    ++shares[std::ranges::min(hosts, {}, [&](int host) { return shares[host]; })];
  return shares;
}

struct GpuAssignment {
  // gpus[host][local rank] is the index of that worker's GPU, as its own host numbers them.
  std::vector<std::vector<int>> gpus;
  bool any_shared = false;  // Some GPU has more than one worker.
};

// Hosts on one machine may see the same GPUs, different ones, or some of each, in any order. A host
// that names no number of workers gets one for each GPU that falls to it, and at least one.
// Each worker takes the least used of the GPUs that its host sees. Hosts that see few choose first.
GpuAssignment assign_gpus(std::span<const HostResources> resources) {
  const std::vector<int> shares = fair_shares(resources);
  std::vector<int> hosts(resources.size());
  std::iota(hosts.begin(), hosts.end(), 0);
  std::ranges::stable_sort(hosts, {}, [&](int host) { return resources[host].gpus.size(); });

  GpuAssignment assignment{std::vector<std::vector<int>>(resources.size())};
  std::map<std::string, int> users;
  for (const int host : hosts) {
    const HostResources& own = resources[host];
    const int workers = own.workers > 0 ? own.workers : std::max(shares[host], 1);
    for (int worker = 0; worker < workers; ++worker) {
      const auto gpu = std::ranges::min_element(
          own.gpus, {}, [&](const std::string& uuid) { return users[uuid]; });
      assignment.gpus[host].push_back(static_cast<int>(gpu - own.gpus.begin()));
      assignment.any_shared |= ++users[*gpu] > 1;
    }
  }
  return assignment;
}

// Whether every host has NCCL. Throws Error if their versions differ.
bool all_have_nccl(std::span<const HostResources> hosts, int team_size) {
  const LibraryFile& first = hosts[0].libraries.nccl;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    const LibraryFile& nccl = hosts[host].libraries.nccl;
    if (!nccl.found()) {
      const std::string where = hosts.size() > 1 ? cat("on host ", host, ", ") : "";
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

HostResources survey_host(const ForkOptions& options) {
  if (options.workers < 0 || options.workers > most_workers) {
    fail("a team has from 1 to ", most_workers, " workers (or 0 for one on each device), not ",
         options.workers);
  }
  if (options.timeout && options.timeout->count() <= 0)
    fail("the timeout must be positive; leave it out for none");
  prepare_fallback_reports();
  HostResources own;
  own.device = options.device;
  own.workers = options.workers;
  own.cores = usable_cores();
  own.allowed_cores = allowed_cores();
  if (own.workers != 1) own.physical_cores = physical_cores(own.allowed_cores);
  own.plan_policy = read_plan_policy();
  choose_device(own);
  if (find_launcher()) describe_machine(own);
  return own;
}

DeviceAssignment assign_devices(std::span<const HostResources> hosts, int host) {
  const HostResources& own = hosts[host];
  const bool on_gpus = own.device == DeviceKind::cuda;
  const GpuAssignment chosen = on_gpus ? assign_gpus(hosts) : GpuAssignment();
  DeviceAssignment assignment{{0}, own.device, own.cores};
  for (int each = 0; each < std::ssize(hosts); ++each) {
    const int workers =
        on_gpus ? static_cast<int>(chosen.gpus[each].size()) : cpu_workers_of(hosts, each);
    assignment.starts.push_back(assignment.starts.back() + workers);
    if (share_cores(own, hosts[each])) assignment.workers_on_cores += workers;
  }
  assignment.is_default_size = own.workers == 0;
  assignment.plan_policy = hosts[0].plan_policy;
  const int here = assignment.starts[host + 1] - assignment.starts[host];
  if (!on_gpus && here == assignment.workers_on_cores && here == std::ssize(own.physical_cores))
    assignment.home_cores = own.physical_cores;
  if (!on_gpus) return assignment;
  assignment.gpus = chosen.gpus[host];
  assignment.use_nccl = !chosen.any_shared && all_have_nccl(hosts, assignment.starts.back());
  assignment.libraries = own.libraries;
  return assignment;
}

}  // namespace tutti::detail
