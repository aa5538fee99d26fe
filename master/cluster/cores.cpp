#include "master/cluster/cores.hpp"

#include <hwloc.h>

#include <algorithm>
#include <memory>

#include "core/message.hpp"

namespace tutti::detail {

std::vector<int> physical_cores(std::span<const int> allowed) {
  hwloc_topology_t opened = nullptr;
  if (hwloc_topology_init(&opened) != 0) fail("hwloc cannot start");
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> topology(
      opened, hwloc_topology_destroy);
  // That component would run this thread on every core in turn.
  hwloc_topology_set_components(opened, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if (hwloc_topology_load(opened) != 0) fail("hwloc cannot read this machine's topology");

  std::vector<int> cores;
  hwloc_obj_t last = nullptr;
  for (hwloc_obj_t thread = nullptr;
       (thread = hwloc_get_next_obj_by_type(opened, HWLOC_OBJ_PU, thread)) != nullptr;) {
    const auto number = static_cast<int>(thread->os_index);
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(opened, HWLOC_OBJ_CORE, thread);
    if (!std::ranges::binary_search(allowed, number) || (core != nullptr && core == last)) continue;
    cores.push_back(number);
    last = core;
  }
  return cores;
}

}  // namespace tutti::detail
