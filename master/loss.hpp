// Saying where a worker is stuck, or how it ended.
#pragma once

#include <string>

#include "shmem/control_block.hpp"

namespace tutti::detail {

// "is in mlp.cpp:12: twice", for a seat that holds up the others.
std::string describe_lag(const RankState& rank_state);
// "rank 2 (pid 77), which is in ...", for a control block on which someone is held up.
std::string describe_stall(ControlBlock& control);
// "was killed by SIGSEGV in mlp.cpp:12: twice", for a seat whose worker is dead.
std::string describe_end(const RankState& rank_state);
// The backtrace that a crash left, a line for each frame; else empty.
std::string describe_frames(const RankState& rank_state);

}  // namespace tutti::detail
