// What the team's devices can do at best, all at once.
#pragma once

#include <optional>

#include "bench/table.hpp"
#include "tutti/team.hpp"

namespace tutti::app::bench {

class Machine {
 public:
  Machine();  // Registers tasks, so it comes before the first fork.

  double peak_flops(Team& team, double seconds);  // A second. Measured once.
  Table table(Team& team, double seconds);

 private:
  double cpu_bandwidth(Team& team, double seconds, std::int64_t bytes, Task pass) const;

  Task multiply_add_, reserve_, read_, copy_;
  std::optional<double> peak_;
  std::string peak_method_;
};

}  // namespace tutti::app::bench
