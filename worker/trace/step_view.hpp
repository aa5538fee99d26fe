// The view of a running step that the Executor hands to an Observer, and so to the NanChecker.
#pragma once

#include <functional>

#include "compile/schedule/schedule.hpp"
#include "worker/observation.hpp"

namespace tutti::detail {

struct StepView {
  const Step& step() const { return schedule.steps[at]; }

  const Schedule& schedule;
  int at;  // The index of the step.
  std::int64_t micro_batch;
  std::int64_t first_row;  // The micro-batch's position in the whole batch.
  // Returns the value of one of the step's inputs or outputs, which is valid until the next step.
  std::function<Array(int view)> read;
};

}  // namespace tutti::detail
