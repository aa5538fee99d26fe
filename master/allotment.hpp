// Deciding how many workers each host has, and on which devices.
#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "device/gpus.hpp"
#include "tutti/team.hpp"

namespace tutti::detail {

// What one launched process, or the only one, has and wants.
struct Offer {
  DeviceKind device{};
  int workers = 0;  // Zero for as many as it has devices.
  int cores = 0;
  // Processes that agree in these two have the same cores, and share them out.
  std::string machine;
  std::vector<int> allowed_cores;
  // The UUIDs of its GPUs, by CUDA's index. Indices alone say nothing: under Slurm's
  // --gpus-per-task every task has a different GPU, and calls it 0.
  std::vector<std::string> gpus{};
  NvidiaLibraries libraries{};
  static auto fields(auto& s) {
    return std::tie(s.device, s.workers, s.cores, s.machine, s.allowed_cores, s.gpus, s.libraries);
  }
};

// Throws Error for bad options. May fork, to count the GPUs.
Offer make_offer(const ForkOptions& options);

// One host's part of the outcome.
struct Allotment {
  std::vector<int> starts;  // As in a Topology.
  DeviceKind device{};
  int cores = 0;
  int crowd = 0;            // The workers on those cores, other processes' included.
  std::vector<int> gpus{};  // For each of its workers, CUDA's index of its GPU.
  bool use_nccl = false;    // In all the team no two ranks share a GPU, and every host has NCCL.
  NvidiaLibraries libraries{};
};

// Throws Error if the hosts would use different versions of NCCL.
Allotment allot(std::span<const Offer> offers, int host);

}  // namespace tutti::detail
