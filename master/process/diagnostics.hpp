// Describes where a worker is stuck, or how it ended, for WorkerLost and for the stall warning.
#pragma once

#include <string>

#include "shmem/control_block.hpp"

namespace tutti::detail {

// "is in mlp.cpp:12: twice", for a rank that holds up the others.
std::string describe_lag(const RankState& rank_state);
// "rank 2 (pid 77), which is in ...", for a team in which some rank is held up.
std::string describe_stall(ControlBlock& control);
// "was killed by SIGSEGV in mlp.cpp:12: twice", for a rank whose process is dead.
std::string describe_end(const RankState& rank_state);
// The backtrace that a crash left, with a line for each frame. It is empty if there was no crash.
std::string describe_frames(const RankState& rank_state);

}  // namespace tutti::detail
