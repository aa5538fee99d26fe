// The main loop of a worker process, which the supervisor enters just after it forks one.
#pragma once

#include "shmem/control_block.hpp"

namespace tutti::detail {

// Carries out the master's commands until one says to stop, and then ends the process. `local_rank`
// is the worker's index among the ranks of this host.
[[noreturn]] void serve(ControlBlock& control, int local_rank);

}  // namespace tutti::detail
