#include "master/allotment.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "core/machine.hpp"
#include "core/message.hpp"
#include "core/process.hpp"
#include "core/shape.hpp"
#include "device/gpus.hpp"
#include "hosts/launcher.hpp"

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
  if (survey.count == 0 && offer.device == DeviceKind::cuda)
    fail("cannot use CUDA: ", survey.problem);
  if (survey.count == 0 && survey.hardware_present) {
    std::cerr << "tutti: warning: using the CPU, although this machine has a GPU: "
              << survey.problem << '\n';
  }
  offer.gpus = survey.count;
  offer.device = survey.count > 0 ? DeviceKind::cuda : DeviceKind::cpu;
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
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  offer.visible_gpus = visible != nullptr ? visible : "";
  offer.allowed_cores = allowed_cores();
  if (offer.workers == 1 || !is_one_core(offer.allowed_cores)) return;
  std::cerr << cat("tutti: warning: the launcher has pinned this process to one core, and its ",
                   "workers with it; give mpirun --bind-to none, or srun --cpus-per-task\n");
}

bool share_devices(const Offer& a, const Offer& b, bool gpus) {
  return a.machine == b.machine &&
         (gpus ? a.visible_gpus == b.visible_gpus : a.allowed_cores == b.allowed_cores);
}

int workers_of(std::span<const Offer> offers, int host) {
  const Offer& own = offers[host];
  if (own.workers > 0) return own.workers;
  const auto shares = [&](const Offer& other) { return share_devices(own, other, own.gpus > 0); };
  const Share share =
      share_of(own.gpus > 0 ? own.gpus : own.cores, std::ranges::count_if(offers, shares),
               std::ranges::count_if(offers.first(host), shares));
  return std::clamp(static_cast<int>(share.count), 1, most_workers);
}

}  // namespace

Offer make_offer(const ForkOptions& options) {
  if (options.workers < 0 || options.workers > most_workers) {
    fail("a team has from 1 to ", most_workers, " workers (or 0 for one on each device), not ",
         options.workers);
  }
  if (options.timeout && options.timeout->count() <= 0)
    fail("the timeout must be positive; leave it out for none");
  Offer offer;
  offer.device = options.device;
  offer.workers = options.workers;
  offer.cores = usable_cores();
  choose_device(offer);
  if (find_launcher()) describe_machine(offer);
  return offer;
}

Allotment allot(std::span<const Offer> offers, int host) {
  const int hosts = static_cast<int>(offers.size());
  Allotment allotment{{0}, offers[host].device, offers[host].gpus, 0, true, offers[host].cores};
  for (int each = 0; each < hosts; ++each)
    allotment.starts.push_back(allotment.starts.back() + workers_of(offers, each));
  // The workers of the hosts before `end` that have the same devices as `of`.
  const auto sharing = [&](int of, int end, bool gpus) {
    int workers = 0;
    for (int other = 0; other < end; ++other) {
      if (share_devices(offers[of], offers[other], gpus))
        workers += allotment.starts[other + 1] - allotment.starts[other];
    }
    return workers;
  };
  allotment.first_gpu = sharing(host, host, true);
  allotment.crowd = sharing(host, hosts, false);
  for (int each = 0; each < hosts; ++each)
    allotment.own_gpus &= offers[each].has_nccl && sharing(each, hosts, true) <= offers[each].gpus;
  return allotment;
}

}  // namespace tutti::detail
