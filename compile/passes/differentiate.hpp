// Reverse-mode differentiation of a lowered graph.
#pragma once

#include <optional>

#include "compile/graph/node.hpp"

namespace tutti::detail {

// The gradient of `scalar` for each of `values`; an empty Expr where it is zero.
//
// A scalar that is the same across the team has a whole gradient: wherever a value that is the same
// for several micro-batches feeds each of them, their parts are summed. A scalar of one micro-batch
// has that micro-batch's own. If such a scalar depends on a combine, then micro-batches affect each
// other's scalars, and `reduced_by` must say whether the gradients will be averaged or summed over
// the team.
Exprs differentiate(const Expr& scalar, const Exprs& values, std::optional<Reduce> reduced_by);

}  // namespace tutti::detail
