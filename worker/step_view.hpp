// A step, as the executor shows it to an observer.
#pragma once

#include <functional>

#include "compile/schedule/schedule.hpp"
#include "worker/observation.hpp"

namespace tutti::detail {

struct StepView {
  const Step& step() const { return schedule.steps[at]; }

  const Schedule& schedule;
  int at;
  std::int64_t micro_batch;
  Share rows;  // Of the micro-batch, within the whole batch.
  // The value in a slot, valid until the next step.
  std::function<Array(int slot)> read;
};

// "matmul", "all_reduce", or a fused step's "mul+add+relu".
std::string name_of(const Step& step);
Effort effort_of(const Step& step);

}  // namespace tutti::detail
