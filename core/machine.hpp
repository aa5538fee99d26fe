// What this process may use of the machine, once affinity and control groups are counted.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

namespace tutti::detail {

std::vector<int> allowed_cores();  // By this thread's affinity; empty if that is not known.
// Moves this thread to the first of those that `take` accepts, if any. Its affinity stays as it
// was.
bool move_to_core(const std::function<bool(int core)>& take);

// `root` stands for "/", so that tests can supply their own /proc and /sys.
int usable_cores(const std::filesystem::path& root = "/");
std::size_t available_memory(const std::filesystem::path& root = "/");

// What lies behind those two.
struct CoreLimits {
  int affinity;
  std::optional<double> quota;  // In cores; the lowest among the control groups.
};
CoreLimits core_limits(const std::filesystem::path& root = "/");
std::optional<std::size_t> memory_limit(const std::filesystem::path& root = "/");  // Likewise.

// Asking the kernel takes tens of microseconds, so smaller allocations are not checked one by one.
inline constexpr std::size_t large_allocation = std::size_t{16} << 20;

// Throws Error unless `bytes` more fit, beside `promised` bytes that are allocated but untouched.
// Linux would grant the memory, and kill a process when it is used.
void require_memory(std::size_t bytes, std::size_t promised = 0);

}  // namespace tutti::detail
