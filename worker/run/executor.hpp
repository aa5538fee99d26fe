// Runs one rank's part of a call. The Executor behind this function decides which step comes next,
// and for which micro-batch. What a step does is up to its thunk, in worker/thunks.
#pragma once

#include "worker/run/call_frame.hpp"
#include "worker/trace/observer.hpp"

namespace tutti::detail {

// Queues the whole call, after which the caller waits for the device. `observer` may be null.
void run_call(LoadedSchedule& loaded, const command::Call& call, CallFrame& frame,
              Observer* observer);

}  // namespace tutti::detail
