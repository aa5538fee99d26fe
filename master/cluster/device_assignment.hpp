// Decides how many workers each host gets, and on which devices. Each host surveys what it has, the
// hosts exchange their surveys, and each then computes the same assignment from all of them.
#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "device/gpus.hpp"
#include "tutti/team.hpp"

namespace tutti::detail {

// TUTTI_PLAN: how a call that can take either plan is run. `shared` also splits the smallest ops.
enum class PlanPolicy : std::uint8_t { automatic, replicated, shared };

// What one host has, and what its program asks for.
struct HostResources {
  DeviceKind device{};
  int workers = 0;                    // Zero asks for one on each device.
  int cores = 0;                      // The hardware threads that it may use at once.
  std::vector<int> physical_cores{};  // See cores.hpp.
  PlanPolicy plan_policy{};
  // Hosts that agree in these two run on the same cores, and divide them among themselves.
  std::string machine;
  std::vector<int> allowed_cores;
  // The UUIDs of its GPUs, by CUDA's index. Indices alone say nothing: under Slurm's
  // --gpus-per-task every task has a different GPU, and calls it 0.
  std::vector<std::string> gpus{};
  NvidiaLibraries libraries{};
  static auto fields(auto& s) {
    return std::tie(s.device, s.workers, s.cores, s.physical_cores, s.plan_policy, s.machine,
                    s.allowed_cores, s.gpus, s.libraries);
  }
};

// Checks the options, and resolves DeviceKind::automatic. It may fork, to count the GPUs.
HostResources survey_host(const ForkOptions& options);

// The outcome for one host.
struct DeviceAssignment {
  std::vector<int> starts;  // The first rank of each host, and last the size of the team.
  DeviceKind device{};
  int cores = 0;
  int workers_on_cores = 0;  // This counts the workers of other hosts that use the same cores.
  std::vector<int> gpus{};   // CUDA's index of each local rank's GPU.
  bool use_nccl = false;     // No two ranks of the team share a GPU, and every host has NCCL.
  NvidiaLibraries libraries{};
  bool is_default_size = false;  // The user has named no number of workers.
  // By local rank. Only a team that fills the machine has these: smaller ones would collide there.
  std::vector<int> home_cores{};
  PlanPolicy plan_policy{};  // The first host's.
};

// Throws Error if the hosts would use different versions of NCCL.
DeviceAssignment assign_devices(std::span<const HostResources> hosts, int host);

}  // namespace tutti::detail
