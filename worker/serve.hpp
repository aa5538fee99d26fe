// The life of a worker process.
#pragma once

#include "shmem/control_block.hpp"

namespace tutti::detail {

// Carries out commands until it is told to stop, then ends the process.
[[noreturn]] void serve(ControlBlock& control, int rank);

}  // namespace tutti::detail
