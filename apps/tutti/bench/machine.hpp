// Measures the peak arithmetic and memory bandwidth of the team's devices, all working at once.
#pragma once

#include <optional>

#include "bench/table.hpp"
#include "tutti/team.hpp"

namespace tutti::app::bench {

class Machine {
 public:
  Machine();  // It registers tasks, so make it before the first fork.

  double peak_flops(Team& team, double seconds);  // In FLOP/s; measured on the first call.
  Table table(Team& team, double seconds);

 private:
  double cpu_bandwidth(Team& team, double seconds, std::int64_t bytes, Task pass) const;

  Task multiply_add_, reserve_, read_, copy_;
  std::optional<double> peak_;
  std::string peak_method_;
};

}  // namespace tutti::app::bench
