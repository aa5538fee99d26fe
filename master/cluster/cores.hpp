// The machine's physical cores, as hwloc sees them. Two hardware threads of one core share the
// units that matmuls keep busy, so a core gets one worker.
#pragma once

#include <span>
#include <vector>

namespace tutti::detail {

// For each core that has some of the `allowed` hardware threads, the first of those. Cores that
// share a cache or a NUMA node are neighbours in the list. HWLOC_SYNTHETIC can stand in a machine.
std::vector<int> physical_cores(std::span<const int> allowed);

}  // namespace tutti::detail
