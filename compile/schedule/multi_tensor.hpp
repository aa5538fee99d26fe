// A model has hundreds of weights, and an op on a small one costs a GPU little but its launch. This
// finds such ops that can all run at one time, and so in a few launches. See Step::joins.
#pragma once

#include "compile/schedule/rounds.hpp"

namespace tutti::detail {

struct MultiTensorOps {
  // Those that need no rows and no collective, and whose results are small or are kept for the
  // backward pass anyway, such as a weight's cast to bf16. They can run before all else, in waves
  // of which each needs only those before it.
  std::vector<Nodes> first;
  // Those whose results are only outputs, as a bias's update is. They can run after all else.
  Nodes last;
};

MultiTensorOps find_multi_tensor_ops(const Graph& graph);

}  // namespace tutti::detail
