// Runs a user's task on one rank, for Team::run. A task is C++ that runs outside any function, and
// may get and set the rank's variables by name.
#pragma once

#include "worker/backend/backend.hpp"

namespace tutti::detail {

TaskReply run_task(const command::RunTask& order, Backend& backend);

}  // namespace tutti::detail
