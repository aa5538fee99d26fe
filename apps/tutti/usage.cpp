#include "usage.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <set>

#include "core/machine.hpp"
#include "text.hpp"

namespace tutti::app {

double process_age_s() {
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  // The start time is the 20th field after the name, which may itself hold spaces and brackets.
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int field = 1; field < 20; ++field) fields >> skipped;
  double ticks = 0;
  fields >> ticks;
  double start = ticks / sysconf(_SC_CLK_TCK);
  // exec keeps the start time, so scripts/run says when its build ended. Both count from boot.
  if (const char* exec = std::getenv("TUTTI_EXEC_AT"))
    start = std::max(start, std::strtod(exec, nullptr));
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec + now.tv_nsec * 1e-9 - start;
}

double peak_pss_mb(const std::vector<int>& pids) {
  std::set<int> all(pids.begin(), pids.end());
  std::ifstream children(cat("/proc/self/task/", getpid(), "/children"));
  for (int child = 0; children >> child;) all.insert(child);
  double total = 0;
  for (const int pid : all) {
    const auto kib = [&](const char* file, const char* key) {
      return detail::number_after(cat("/proc/", pid, '/', file), key).value_or(0);
    };
    total += kib("smaps_rollup", "Pss:") + kib("status", "VmHWM:") - kib("status", "VmRSS:");
  }
  return total / 1024;
}

}  // namespace tutti::app
