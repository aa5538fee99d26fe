// What the hosts of a run must tell each other, beside what its functions do.
#pragma once

#include <vector>

#include "tutti/team.hpp"

namespace tutti::app {

std::vector<double> from_each_host(Team& team, double own);

// What signals and the clock ask of a run.
struct Requests {
  int stop_signal;  // Or 0. A stop saves too.
  bool save;
};
// The most that any host asks for, since all must do it after the same step.
Requests agree_on(Team& team, Requests own);

}  // namespace tutti::app
