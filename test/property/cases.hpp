// Seeded choices for the property tests.
#pragma once

#include <cstdlib>
#include <random>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

// TUTTI_TEST_CASES overrides the count. On CUDA each new graph compiles kernels, so fewer run.
inline int case_count(int on_cpu, int on_cuda) {
  const char* asked = std::getenv("TUTTI_TEST_CASES");
  return asked != nullptr ? std::stoi(asked) : device() == DeviceKind::cuda ? on_cuda : on_cpu;
}

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  auto among(const auto& list) { return list[between(0, static_cast<int>(list.size()) - 1)]; }
  std::uint64_t seed() { return engine_(); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tutti::test
