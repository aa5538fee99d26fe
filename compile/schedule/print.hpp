// A schedule as text, for the prompt's `plan` command, the profile, and TUTTI_DUMP_GRAPHS.
#pragma once

#include "compile/schedule/schedule.hpp"

namespace tutti::detail {

std::string step_name(const Step& step);  // "matmul", "all_reduce", or a fused step's "mul+add".
std::string schedule_text(const Schedule& schedule);  // A table with a line for each step.

}  // namespace tutti::detail
