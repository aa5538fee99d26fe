// Reverse-mode differentiation, which lowering calls for each `grad`. The ops' `gradient` rules do
// the calculus. This adds the collectives: a weight feeds every micro-batch, so its gradient is the
// sum of their terms.
//   before: loss = collective(sum(matmul(x, w)); sum);  grad(loss, w)
//   after:  collective(matmul(x, ones; TN); sum)
#pragma once

#include <optional>

#include "compile/graph/graph.hpp"
#include "compile/passes/lower_op.hpp"

namespace tutti::detail {

// Adds the backward pass to `graph`, which is lowered as far as `scalar`. Returns the gradient of
// `scalar` for each of `values`, or an empty Expr where that is zero.
//
// A scalar that is the same across the team has one gradient for the whole batch. A scalar of one
// micro-batch has that micro-batch's own. If such a scalar depends on a combine, as through batch
// statistics, then each micro-batch affects the others' scalars. `reduced_by` must then say whether
// the team will average the gradients or sum them.
Exprs differentiate(Graph& graph, OpLowering& ops, const Expr& scalar, const Exprs& values,
                    std::optional<Reduce> reduced_by);

}  // namespace tutti::detail
