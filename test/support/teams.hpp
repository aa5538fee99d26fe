// Teams on the device under test, which TUTTI_TEST_DEVICE names: cpu (the default) or cuda.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <tutti/tutti.hpp>

namespace tutti::test {

inline DeviceKind device() {
  const char* name = std::getenv("TUTTI_TEST_DEVICE");
  return name != nullptr && std::string_view(name) == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
}

// Under mpirun, how many hosts it started and which this is.
inline int launched_hosts() {
  const char* count = std::getenv("OMPI_COMM_WORLD_SIZE");
  if (count == nullptr) count = std::getenv("PMI_SIZE");
  return count != nullptr ? std::atoi(count) : 1;
}
inline int launched_host() {
  const char* host = std::getenv("OMPI_COMM_WORLD_RANK");
  if (host == nullptr) host = std::getenv("PMI_RANK");
  return host != nullptr ? std::atoi(host) : 0;
}

// Each host has a worker. The rest are dealt out unevenly: two to the last for one to the first.
inline int workers_here(int workers) {
  if (launched_hosts() == 1) return workers;
  const int spare = std::max(workers - launched_hosts(), 0);
  return 1 + (launched_host() == 0 ? spare / 3 : 0) +
         (launched_host() == launched_hosts() - 1 ? spare - spare / 3 : 0);
}

inline Team team_of(int workers, std::uint64_t seed = 0) {
  return tutti::fork({.workers = workers_here(workers), .device = device(), .seed = seed});
}

}  // namespace tutti::test
