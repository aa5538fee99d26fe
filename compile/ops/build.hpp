// Helpers that the files of ops share with each other and with the passes. Like the public ops they
// make nodes, but they open no LocationScope: the nodes get the origin that is in force.
#pragma once

#include "compile/graph/graph.hpp"
#include "compile/graph/inference.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {

Expr fill(Number value, DType dtype, Dims dims);  // Refuses a number that the dtype cannot hold.
// These two return `x` itself if it has these dims already.
Expr reshaped(const Expr& x, Dims dims);
Expr broadcast(const Expr& x, Dims dims);
// The dims that two operands broadcast to, by NumPy's rule. A symbol is never taken to be 1. This
// checks nothing: broadcasting each operand to the result does.
Dims broadcast_dims(const Dims& a, const Dims& b);
Expr reduce(const Expr& x, op::Reduction reduction);
Axes every_axis(const Arg& x);
std::vector<int> resolve_all(const Axes& axes, const Expr& x);  // Sorted. Refuses a repeat.
std::string index_subject(const Expr& indices);                 // For op::Take::subject.
Expr digamma(const Expr& x);                                    // The derivative of lgamma.

void require_float(const Expr& x);
void require_same_dtype(const Expr& a, const Expr& b);
void require_indices(const Expr& x);
void require_gradient(const Node& node);  // Refuses a kernel or a combine that has none.
// By NodeId, up to `last`: whether a small change in `values` can change the node.
std::vector<bool> find_varying(const Graph& graph, const Exprs& values, NodeId last);
// By NodeId: whether a small change in the node can change `scalar`.
std::vector<bool> find_reaching(const Graph& graph, NodeId scalar);

// An optimizer skips a parameter that the loss does not depend on, as PyTorch does when `grad` is
// None. Givens can change that after `grad` was called. For a gradient that is in such doubt, this
// returns a bool scalar that is true if the loss does depend on the parameter. For any other it
// returns an empty Expr. It sees through `where(reach_of(g), ..., 0)`, and through scaling.
Expr reach_of(const Expr& gradient);
// A matmul in which some rows of `a` are padding. They get no gradient, so whatever they hold, be
// it NaN, adds nothing to the gradient for `b`.
Expr padded_matmul(const Arg& a, const Arg& b);

// The permutations from [N, C, H, W] to [N, H, W, C], and back.
inline constexpr std::array<int, 4> to_channels_last{0, 2, 3, 1};
inline constexpr std::array<int, 4> to_channels_first{0, 3, 1, 2};
Expr permuted(const Expr& x, std::span<const int> permutation);

// The extent that counts the rows of a micro-batch, a worker or the team.
Dim rows_at(Level level);
work::RowsBefore rows_before_in(Level level);  // Makes op::Iota count from that group's first row.
// Lowers `combine(value, reduce, scope)`, where `value` is lowered already.
Expr collect(const Expr& value, Reduce reduce, Level scope);
// This micro-batch's rows of a value that has all the rows of `scope` along `axis`.
Expr own_rows(const Expr& whole, int axis, Level scope);
Reduce reduce_of(ReduceOp reduce_op);
// Casts bool and u8 to i64, the dtype in which they are summed or multiplied.
Expr widened_for_sums(const Expr& x);

// The offset and strides with which `view` reads a value of shape `result` from a dense `source`.
work::Elementwise::Load strides_of(const op::Fused::View& view, const Shape& source,
                                   const Shape& result);

}  // namespace tutti::detail
