// How many cores and how much memory this process may use, given its affinity and control groups.
// These decide the default number of workers, and whether an allocation is refused.
#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tutti::detail {

// Returns the number after `key`, in a file of "key number" lines such as /proc/meminfo. It is
// inline because the command uses it too, and that links only to the public API.
inline std::optional<std::int64_t> number_after(const std::filesystem::path& file,
                                                const std::string& key) {
  std::ifstream in(file);
  std::int64_t value = 0;
  for (std::string word; in >> word;) {
    if (word == key && in >> value) return value;
  }
  return std::nullopt;
}

// Returns the cores in this thread's affinity mask, or none if that cannot be read.
std::vector<int> allowed_cores();
// Moves this thread to the first allowed core that `take` accepts, and returns whether it moved.
// The affinity mask is restored afterwards, so the thread is not pinned.
bool move_to_core(const std::function<bool(int core)>& take);

// `root` stands for "/", so that tests can supply their own /proc and /sys.
int usable_cores(const std::filesystem::path& root = "/");
std::size_t available_memory(const std::filesystem::path& root = "/");

// The limits from which those two are computed.
struct CoreLimits {
  int affinity;                 // The number of allowed cores.
  std::optional<double> quota;  // In cores; the lowest among the control groups.
};
CoreLimits core_limits(const std::filesystem::path& root = "/");
// Returns the lowest memory limit among the control groups, in bytes.
std::optional<std::size_t> memory_limit(const std::filesystem::path& root = "/");

// Asking the kernel for free memory takes tens of microseconds, so allocations below this size are
// not checked one by one.
inline constexpr std::size_t large_allocation = std::size_t{16} << 20;

// Throws Error unless `bytes` more fit in memory, on top of `promised` bytes that are allocated but
// not yet touched. Without this check Linux would grant the memory, and kill a process that uses
// it.
void require_memory(std::size_t bytes, std::size_t promised = 0);

}  // namespace tutti::detail
