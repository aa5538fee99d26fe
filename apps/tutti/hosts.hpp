// Small agreements between the hosts of a run, such as when to stop or save. On one host they
// just return what they are given.
#pragma once

#include <vector>

#include "tutti/team.hpp"

namespace tutti::app {

// Returns the number that each host gave, in the order of the hosts.
std::vector<double> from_each_host(Team& team, double own);

// What signals and the clock ask of a run.
struct Requests {
  int stop_signal;  // The signal that asks for a stop, or 0. A stop saves too.
  bool save;
};
// Returns the strongest request of any host, since all hosts must act after the same step.
Requests agree_on(Team& team, Requests own);

}  // namespace tutti::app
