// What the hosts of a run must tell each other, beside what its functions do.
#pragma once

#include <vector>

#include "tutti/team.hpp"

namespace tutti::app {

std::vector<double> from_each_host(Team& team, double own);
// What DeferredSignals has received on any host. All must then stop after the same step.
int signal_on_any_host(Team& team);

}  // namespace tutti::app
