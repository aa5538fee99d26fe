// Saying where a worker is stuck, or how it ended.
#pragma once

#include <string>

#include "shmem/board.hpp"

namespace tutti::detail {

// "is in mlp.cpp:12: twice", for a seat that holds up the others.
std::string describe_lag(const Seat& seat);
// "rank 2 (pid 77), which is in ...", for a board on which someone is held up.
std::string describe_stall(Board& board);
// "was killed by SIGSEGV in mlp.cpp:12: twice", for a seat whose worker is dead.
std::string describe_end(const Seat& seat);
// The backtrace that a crash left, a line for each frame; else empty.
std::string describe_frames(const Seat& seat);

}  // namespace tutti::detail
