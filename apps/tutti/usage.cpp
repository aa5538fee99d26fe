#include "usage.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <set>

#include "text.hpp"

namespace tutti::app {
namespace {

double kib(int pid, const std::string& file, const std::string& key) {
  std::ifstream in(text("/proc/", pid, '/', file));
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(key)) return std::stod(line.substr(key.size()));
  }
  return 0;
}

}  // namespace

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
  std::ifstream children(text("/proc/self/task/", getpid(), "/children"));
  for (int child = 0; children >> child;) all.insert(child);
  double total = 0;
  for (const int pid : all) {
    total += kib(pid, "smaps_rollup", "Pss:") + kib(pid, "status", "VmHWM:") -
             kib(pid, "status", "VmRSS:");
  }
  return total / 1024;
}

}  // namespace tutti::app
