// The thunks of the shared plan. Each runs this rank's actions for one step: its parts of the
// step's launches, and the barriers between them and the other ranks'
// (compile/partition/shared_plan.hpp).
#pragma once

#include "compile/partition/shared_plan.hpp"
#include "worker/thunks/thunk.hpp"

namespace tutti::detail {

// A rank's launches, by SharedPlan::works, and where its scratch lies in the workspace.
struct SharedLaunches {
  std::vector<std::unique_ptr<Launch>> launches;
  std::size_t partials = 0, staging = 0;
};

// The thunk refers to `launches`.
Thunk make_shared_thunk(std::vector<SharedPlan::Action> actions, const SharedLaunches& launches,
                        const StepShapes& shapes);

}  // namespace tutti::detail
