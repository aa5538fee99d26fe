// The life of a worker process.
#pragma once

#include "shmem/board.hpp"

namespace tutti::detail {

// Carries out commands until it is told to stop, then ends the process.
[[noreturn]] void serve(Board& board, int rank);

}  // namespace tutti::detail
