// Giving each worker of a team a GPU. Several launched processes on one machine may see the same
// GPUs, different ones, or some of each, and in any order; they are told apart by UUID.
#pragma once

#include <span>
#include <vector>

#include "master/allotment.hpp"

namespace tutti::detail {

struct GpuAssignment {
  // By host, and then by its workers: the GPU's index as that host numbers them.
  std::vector<std::vector<int>> gpus;
  bool any_shared = false;  // Some GPU has more than one worker.
};

// A host that names no number of workers gets one for each GPU that falls to it, and at least one.
GpuAssignment assign_gpus(std::span<const Offer> offers);

}  // namespace tutti::detail
