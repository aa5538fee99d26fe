#include "core/machine.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <limits>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

namespace fs = std::filesystem;

// Returns the number that a file starts with, or nothing if the file is missing or says "max".
std::optional<std::int64_t> first_number(const fs::path& file) {
  std::int64_t value = 0;
  return std::ifstream(file) >> value ? std::optional(value) : std::nullopt;
}

// Returns the folders of this process's control groups and all their ancestors, for cgroup v1 or
// v2.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    const bool unified = controllers.empty();
    if (!unified && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) {
      continue;
    }
    fs::path folder = root / "sys/fs/cgroup" / (unified ? "" : controller);
    folders.push_back(folder);
    for (const fs::path& part : fs::path(path).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

// memory.high counts as a limit: above it nothing is killed, but the group is slowed to a crawl.
std::optional<std::int64_t> memory_limit_of(const fs::path& group) {
  std::optional<std::int64_t> lowest;
  for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (const auto limit = first_number(group / file))
      lowest = std::min(lowest.value_or(*limit), *limit);
  }
  return lowest;
}

// Returns the memory that a group uses, less cached files, inodes and names, which the kernel drops
// before it kills anything.
std::int64_t memory_held_by(const fs::path& group) {
  const auto stat = [&](const char* key) {
    return number_after(group / "memory.stat", key).value_or(0);
  };
  if (const auto used = first_number(group / "memory.current"))
    return *used - stat("inactive_file") - stat("active_file") - stat("slab_reclaimable");
  // cgroup v1 does not say how much of the kernel's memory is cache. When there is much, most of it
  // is, so all of it is left out.
  return first_number(group / "memory.usage_in_bytes").value_or(0) - stat("total_inactive_file") -
         stat("total_active_file") - first_number(group / "memory.kmem.usage_in_bytes").value_or(0);
}

// ZFS has a cache of its own, which shrinks on demand to `c_min` but is not part of MemAvailable.
std::int64_t reclaimable_from_zfs(const fs::path& root) {
  std::ifstream in(root / "proc/spl/kstat/zfs/arcstats");
  std::int64_t bytes = 0;
  for (std::string line; std::getline(in, line);) {
    std::string key, type;
    std::int64_t value = 0;
    std::istringstream(line) >> key >> type >> value;
    bytes += key == "size" ? value : key == "c_min" ? -value : 0;
  }
  return std::max<std::int64_t>(bytes, 0);
}

}  // namespace

std::vector<int> allowed_cores() {
  std::vector<int> cores;
  move_to_core([&](int core) {
    cores.push_back(core);
    return false;
  });
  return cores;
}

bool move_to_core(const std::function<bool(int core)>& take) {
  using Mask = std::array<cpu_set_t, 16>;  // One cpu_set_t holds only 1024 cores.
  Mask allowed{};
  if (sched_getaffinity(0, sizeof(Mask), allowed.data()) != 0) return false;
  for (int core = 0, left = CPU_COUNT_S(sizeof(Mask), allowed.data()); left > 0; ++core) {
    if (!CPU_ISSET_S(core, sizeof(Mask), allowed.data())) continue;
    --left;
    if (!take(core)) continue;
    Mask only{};
    CPU_SET_S(core, sizeof(Mask), only.data());
    const bool moved = sched_setaffinity(0, sizeof(Mask), only.data()) == 0;
    sched_setaffinity(0, sizeof(Mask), allowed.data());
    return moved;
  }
  return false;
}

CoreLimits core_limits(const fs::path& root) {
  CoreLimits limits{static_cast<int>(allowed_cores().size()), {}};
  for (const fs::path& group : control_groups(root, "cpu")) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      quota = first_number(group / "cpu.cfs_quota_us").value_or(0);
      period = first_number(group / "cpu.cfs_period_us").value_or(0);
    }
    if (quota <= 0 || period <= 0) continue;
    const double cores = static_cast<double>(quota) / static_cast<double>(period);
    limits.quota = std::min(limits.quota.value_or(cores), cores);
  }
  return limits;
}

int usable_cores(const fs::path& root) {
  const auto [affinity, quota] = core_limits(root);
  // The quota is rounded down, because workers run in step and one that is throttled holds up all.
  return std::max(static_cast<int>(std::min<double>(affinity, quota.value_or(affinity))), 1);
}

std::optional<std::size_t> memory_limit(const fs::path& root) {
  std::optional<std::size_t> lowest;
  for (const fs::path& group : control_groups(root, "memory")) {
    if (const auto limit = memory_limit_of(group))
      lowest = std::min<std::size_t>(lowest.value_or(*limit), *limit);
  }
  return lowest;
}

std::size_t available_memory(const fs::path& root) {
  std::int64_t available = std::numeric_limits<std::int64_t>::max();
  const auto kib = [&](const char* key) { return number_after(root / "proc/meminfo", key); };
  if (const auto free = kib("MemAvailable:")) available = *free * 1024 + reclaimable_from_zfs(root);
  // Without overcommit, touching shared memory beyond this limit gives SIGBUS.
  if (const auto limit = kib("CommitLimit:");
      limit && first_number(root / "proc/sys/vm/overcommit_memory") == 2)
    available = std::min(available, (*limit - kib("Committed_AS:").value_or(0)) * 1024);
  for (const fs::path& group : control_groups(root, "memory")) {
    if (const auto limit = memory_limit_of(group))
      available = std::min(available, *limit - std::max<std::int64_t>(memory_held_by(group), 0));
  }
  return static_cast<std::size_t>(std::max<std::int64_t>(available, 0));
}

void require_memory(std::size_t bytes, std::size_t promised) {
  const std::size_t available = available_memory();
  const std::size_t left = available - std::min(available, promised);
  if (bytes <= left) return;
  const char* check = std::getenv("TUTTI_CHECK_MEMORY");
  if (check != nullptr && check == std::string_view("0")) return;
  fail("out of memory: ", byte_size(static_cast<double>(bytes)), " is needed, but this machine or ",
       "its control group has only ", byte_size(static_cast<double>(left)),
       " left (TUTTI_CHECK_MEMORY=0 goes on regardless)");
}

}  // namespace tutti::detail
