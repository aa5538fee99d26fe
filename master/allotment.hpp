// Deciding how many workers each host has, and on which devices.
#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "tutti/team.hpp"

namespace tutti::detail {

// What one launched process, or the only one, has and wants.
struct Offer {
  DeviceKind device{};
  int workers = 0;  // Zero for as many as it has devices.
  int gpus = 0;
  int cores = 0;
  // Processes that agree in these have the same devices, and share them out.
  std::string machine, visible_gpus;
  std::vector<int> allowed_cores;
  bool has_nccl = true;
  static auto fields(auto& s) {
    return std::tie(s.device, s.workers, s.gpus, s.cores, s.machine, s.visible_gpus,
                    s.allowed_cores, s.has_nccl);
  }
};

// Throws Error for bad options. May fork, to count the GPUs.
Offer make_offer(const ForkOptions& options);

// One host's part of the outcome.
struct Allotment {
  std::vector<int> starts;  // As in a Roster.
  DeviceKind device{};
  int gpus = 0;
  int first_gpu = 0;      // Its workers take the GPUs in turn from here.
  bool own_gpus = false;  // In all the team no two ranks share one, and NCCL can join them.
  int cores = 0;
  int crowd = 0;  // The workers on those cores, other processes' included.
};

Allotment allot(std::span<const Offer> offers, int host);

}  // namespace tutti::detail
