// Teams on the device under test, which TUTTI_TEST_DEVICE names: cpu (the default) or cuda.
#pragma once

#include <cstdlib>
#include <string_view>
#include <tutti/tutti.hpp>

namespace tutti::test {

inline DeviceKind device() {
  const char* name = std::getenv("TUTTI_TEST_DEVICE");
  return name != nullptr && std::string_view(name) == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
}

inline Team team_of(int workers, std::uint64_t seed = 0) {
  return tutti::fork({.workers = workers, .device = device(), .seed = seed});
}

}  // namespace tutti::test
