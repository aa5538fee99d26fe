// Runs a test on each copy of the CPU's kernels that this processor can execute.
#pragma once

#include <doctest/doctest.h>
#include <hwy/targets.h>

#include <set>
#include <string>

#include "device/device.hpp"

namespace tutti::test {

// Calls `body` with a CPU device of each vector width that this machine has.
template <class Body>
void at_every_width(const Body& body) {
  std::set<std::string> seen;
  // From the whole set of targets, the best is taken away each time.
  for (std::int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    const auto device = detail::open_cpu_device();
    if (!seen.insert(device->describe()).second) continue;
    INFO(device->describe());
    body(*device);
  }
  hwy::SetSupportedTargetsForTest(0);
  CHECK(seen.contains("cpu (baseline)"));
}

}  // namespace tutti::test
