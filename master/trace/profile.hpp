// Adds up the ranks' logs by op and by rank, for TUTTI_PROFILE and the prompt's `time`.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>

#include "master/memory/memory_use.hpp"
#include "worker/observation.hpp"

namespace tutti::detail {

class Profile {
 public:
  void add(std::span<const Log> logs);
  // Keeps the most that it is given.
  void add(const MemoryUse& use) { memory_ = use.total() > memory_.total() ? use : memory_; }
  bool empty() const { return ranks_.empty(); }

  // Lists the ops that took longest, each rank's time by its use, and the slowest rank. Times and
  // counts are divided by `calls`.
  std::string report(int calls) const;

 private:
  struct Total {
    std::int64_t time = 0;
    std::int64_t runs = 0;
  };
  using Times = std::array<std::int64_t, category_count>;

  void add_balance(std::span<const Log> logs);
  std::string report_ops(int calls) const;
  std::string report_branches(int calls) const;
  std::string report_ranks(int calls) const;

  std::map<std::pair<std::string, std::string>, Total> ops_;  // By name and source.
  std::map<std::string, std::int64_t> branches_;  // The time in each, and in all below it.
  std::vector<Times> ranks_;
  // Summed over the stretches between barriers: the CPU time of all ranks, and of the slowest.
  std::int64_t busy_ = 0, slowest_ = 0;
  MemoryUse memory_;
  bool complete_ = true;
};

std::string duration_text(double nanoseconds);  // "1.25 ms"

}  // namespace tutti::detail
