// What the op families lend each other, and the passes. All of it uses the current origin.
#pragma once

#include <unordered_set>

#include "compile/graph/inference.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {

Expr fill(Number value, DType dtype, Dims dims);  // Refuses a number that the dtype cannot hold.
Expr reshaped(const Expr& x, Dims dims);
Expr broadcast(const Expr& x, Dims dims);
// NumPy's rule. A named extent is never taken for 1; the broadcast to the result checks the rest.
Dims broadcast_dims(const Dims& a, const Dims& b);
Expr reduce(const Expr& x, op::Reduction reduction);

void require_float(const Expr& x);
void require_same_dtype(const Expr& a, const Expr& b);
void require_indices(const Expr& x);
void require_gradient(const Node& node);
// The nodes of `order` that a change in `values` reaches.
std::unordered_set<const Node*> find_varying(const Exprs& order, const Exprs& values);

// For a gradient that may be zero only because its scalar does not depend on its value: a bool that
// says whether it does. Empty for any other. `where(reach_of(g), ..., 0)` has the same reach as g.
Expr reach_of(const Expr& gradient);
// A product in which some rows of `a` are padding. They get no gradient, so whatever they hold, be
// it NaN, adds nothing to the gradient for `b`.
Expr padded_matmul(const Arg& a, const Arg& b);

// The permutations from [N, C, H, W] to [N, H, W, C], and back.
inline constexpr std::array<int, 4> to_channels_last{0, 2, 3, 1};
inline constexpr std::array<int, 4> to_channels_first{0, 3, 1, 2};
Expr permuted(const Expr& x, std::span<const int> permutation);

// Which lowered extent counts the rows of a micro-batch, a worker or the team.
Dim rows_at(Level level);
// Lowers `combine(value, reduce, scope)`, where `value` is lowered already.
Expr collect(const Expr& value, Reduce reduce, Level scope);
Reduce reduce_of(ReduceOp reduce_op);
// Sums and products of bool and u8 are i64.
Expr widened_for_sums(const Expr& x);

// Where a view finds the elements of a value of shape `result` in one of shape `source`.
work::Elementwise::Load strides_of(const op::Fused::View& view, const Shape& source,
                                   const Shape& result);

}  // namespace tutti::detail
