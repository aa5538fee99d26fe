// Saying how a worker ended.
#pragma once

#include <string>

#include "shmem/board.hpp"

namespace tutti::detail {

// "was killed by SIGSEGV (Segmentation fault) in mlp.cpp:12: twice", for a seat that has ended.
std::string describe_end(const Seat& seat);
// The backtrace that a crash left, a line for each frame; else empty.
std::string describe_frames(const Seat& seat);

}  // namespace tutti::detail
