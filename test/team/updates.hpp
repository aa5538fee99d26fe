// Compares a function's updates on teams of several sizes with those on the reference device.
#pragma once

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

// Calls it three times, the second of them in two slices, and compares all outputs and variables.
inline void check_updates(const FunctionSpec& spec, const std::vector<Array>& inputs,
                          double tolerance = 1e-11, const std::vector<int>& sizes = {1, 3},
                          const decltype(CallOptions::batch)& batch = {}) {
  const auto results_on = [&](Team team) {
    const Function f = team.function(spec);
    std::vector<Array> results;
    for (const int slices : {1, 2, 1}) {
      std::ranges::copy(f(inputs, {.batch = batch, .slices = slices}), std::back_inserter(results));
    }
    for (const Update& update : spec.updates) results.push_back(team.get(update.variable));
    return results;
  };
  const auto want = results_on(tutti::fork({.workers = 1, .device = DeviceKind::reference}));
  for (const int workers : sizes) {
    const auto got = results_on(team_of(workers));
    for (std::size_t i = 0; i < want.size(); ++i) {
      INFO(workers, " workers, result ", i);
      CHECK(near(doubles(got[i]), doubles(want[i]), tolerance));
    }
  }
}

}  // namespace tutti::test
